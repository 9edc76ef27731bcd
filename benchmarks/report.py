"""Formats a run as a table and a chart. `samples[case name][implementation]` lists the rounds."""

import statistics
from decimal import Decimal
from xml.sax.saxutils import escape

from cases import BASELINE, SUBJECT


def format_table(cases, samples):
    rows = [
        "| Case | keras_tok | Peers, and how many times as fast keras_tok is |",
        "|---|---|---|",
    ]
    for case in cases:
        peers = dict(samples[case.name])
        subject = peers.pop(SUBJECT)
        if case.baseline:
            peers[f"*{case.baseline.name}*"] = peers.pop(BASELINE)
        compared = "; ".join(
            _format_comparison(name, peer, subject) for name, peer in peers.items()
        )
        result = _format_result(_compute_medians(subject)) + _format_spread(subject)
        rows.append(f"| {case.name} | {result} | {compared} |")
    return "\n".join(rows)


def _compute_medians(runs):
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def _format_result(result):
    if "seconds" in result:
        seconds = result["seconds"]
        return f"{seconds:.2f} s" if seconds > 0.05 else f"{seconds * 1e6:,.1f} µs"
    return f"{_format_speed(result)}, {result['cpu']:.{0 if result['cpu'] > 10 else 1}f} ns"


def _format_speed(result):
    return f"{Decimal(format(result['speed'], '.3g')):,f} MB/s"


def _format_spread(runs):
    """Formats half the range of the rounds, as a fraction of their median."""
    values = [run.get("speed") or run["seconds"] for run in runs]
    fraction = (max(values) - min(values)) / 2 / statistics.median(values)
    return f" ±{fraction:.0%}" if len(runs) > 1 else ""


def _format_comparison(name, peer_runs, subject_runs):
    """Formats the median of the rounds' ratios, then their minimum and maximum."""
    ratios = sorted(
        subject["speed"] / peer["speed"]
        if "speed" in subject
        else peer["seconds"] / subject["seconds"]
        for subject, peer in zip(subject_runs, peer_runs, strict=True)
    )
    median, minimum, maximum = (
        f"{ratio:.{2 if ratio < 10 else 0}f}"
        for ratio in (statistics.median(ratios), ratios[0], ratios[-1])
    )
    subject, peer = _compute_medians(subject_runs), _compute_medians(peer_runs)
    text = f"{name} {_format_result(peer)}: **{median}x**"
    if len(ratios) > 1:
        text += f" ({minimum} to {maximum})"
    if "tokens" in subject and "tokens" in peer:
        text += f", held-out tokens {subject['tokens'] / peer['tokens'] - 1:+.1%}"
    return text


def draw_chart(cases, samples):
    """Returns an SVG bar chart of the cases with batches of 32 and 256 on technical text."""
    groups = [
        (
            case.name,
            {name: _compute_medians(samples[case.name][name]) for name in (SUBJECT, *case.peers)},
        )
        for case in cases
        if case.text == "technical" and case.task.endswith((" 32", " 256"))
    ]
    fastest = max((r["speed"] for _, group in groups for r in group.values()), default=1)
    shapes, y = [], 8
    for name, group in groups:
        y += 24
        title = escape(name.removesuffix(", technical"))
        shapes.append(f'<text x="12" y="{y - 4}" font-weight="bold">{title}</text>')
        for implementation, result in group.items():
            width, color = (
                440 * result["speed"] / fastest,
                "#d00000" if implementation == SUBJECT else "#9aa5b1",
            )
            shapes.append(
                f'<text x="164" y="{y + 12}" text-anchor="end">{escape(implementation)}</text>'
                f'<rect x="170" y="{y + 1}" width="{width:.0f}" height="14" fill="{color}"/>'
                f'<text x="{176 + width:.0f}" y="{y + 12}">{_format_speed(result)}</text>'
            )
            y += 17
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 12}" font-size="12" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
