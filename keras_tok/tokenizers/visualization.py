"""Renders tokens aligned with their source text, as HTML or as plain text."""

import dataclasses
import html
import itertools
import reprlib
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from keras_tok.spec import SPACE_SYMBOL, TokenizerSpec, byte_alphabet

_VISIBLE_SPACE = "␣"
_LEFT_TO_RIGHT_MARK = "\u200e"
_DIRECTIONS = {"L": "ltr", "EN": "ltr", "AN": "ltr", "R": "rtl", "AL": "rtl"}

# Backgrounds are translucent and the text inherits the page's color, so any theme works.
_HUES = (210, 35, 140, 330, 265)
_BOX_STYLE = (
    "display:inline-block;vertical-align:top;text-align:center;margin:2px 1px;padding:2px 4px;"
    "border-radius:4px;max-width:100%;overflow-wrap:anywhere;"
)
_SPECIAL_TOKEN_STYLE = "outline:1px dashed;outline-offset:-1px;font-weight:bold"
_CAPTION_STYLE = "display:block;font:11px/1.4 monospace;opacity:.8"


@dataclasses.dataclass
class TokenGroup:
    """A substring of the text and its token ids. `ids` is empty if no token covers it."""

    text: str
    ids: list[int]
    special_token: str | None = None

    @property
    def label(self) -> str:
        return _escape_invisible(self.text or self.special_token or "")

    @property
    def caption(self) -> str:
        ids = " ".join(map(str, self.ids))
        if self.special_token and self.text and self.special_token not in self.text:
            # The text was encoded as the unknown token.
            return f"{ids} {_escape_invisible(self.special_token)}"
        return ids


class TokenView:
    """Displays the tokens of one text: as plain text in `repr`, and as HTML in a notebook."""

    def __init__(
        self, spec: TokenizerSpec, text: str, ids: Iterable, starts: Iterable, ends: Iterable
    ) -> None:
        tokens = zip(map(int, ids), map(int, starts), map(int, ends), strict=True)
        self.groups = _group_tokens(spec, text, tokens)

    def show(self) -> None:
        ipython = sys.modules.get("IPython")  # An IPython session has already imported it.
        if ipython and ipython.get_ipython():
            ipython.display.display(self)
        else:
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(repr(self).encode(encoding, "backslashreplace").decode(encoding))

    def __repr__(self) -> str:
        max_width = shutil.get_terminal_size().columns
        lines = ["", ""]
        for group in self.groups:
            width = max(_compute_width(group.label), _compute_width(group.caption))
            if lines[-1] and _compute_width(lines[-1]) + width + 2 > max_width:
                lines += ["", "", ""]
            for row, cell in ((-2, group.label), (-1, group.caption)):
                # Without the mark, a terminal would reorder right-to-left cells but not their ids.
                mark = _LEFT_TO_RIGHT_MARK * (_detect_direction(cell) == "rtl")
                lines[row] += f"|{cell}{mark}{' ' * (width - _compute_width(cell))}"
        return "\n".join(line and line + "|" for line in lines) if self.groups else "(no tokens)"

    def _repr_html_(self) -> str:
        directions = ["" if g.special_token else _detect_direction(g.text) for g in self.groups]
        base_direction = next(filter(None, directions), "ltr")
        # A browser infers no direction from inline blocks, so each run of them sets `dir`.
        inherited: Iterator[str] = itertools.accumulate(
            directions, lambda previous, current: current or previous
        )
        hues = itertools.cycle(_HUES)
        runs = "".join(
            f'<span dir="{direction}">{"".join(_render_box(g, hues) for _, g in run)}</span>'
            for direction, run in itertools.groupby(
                zip(inherited, self.groups, strict=True), lambda item: item[0] or base_direction
            )
        )
        # These classes stop Jupyter's MathJax from typesetting "$a$".
        return (
            f'<div dir="{base_direction}" class="tex2jax_ignore mathjax_ignore" '
            f'style="font:16px/1.5 sans-serif">{runs or "(no tokens)"}</div>'
        )


def check_one_text(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError(
            f"Received text={reprlib.repr(text)}. Expected one `str`; "
            "call `show` once for each text."
        )
    return text


def _group_tokens(
    spec: TokenizerSpec, text: str, tokens: Iterable[tuple[int, int, int]]
) -> list[TokenGroup]:
    groups: list[TokenGroup] = []
    position = 0  # The end offset of the text that `groups` covers.
    for token_id, start, end in tokens:
        token = spec.vocabulary.tokens[token_id]
        is_special = token in spec.vocabulary.special_ids
        if is_special and start == end:  # A start or end token, which is not in the text.
            groups.append(TokenGroup("", [token_id], token))
            continue
        start, end = _include_leading_spaces(spec, token, text, position, start, end)
        can_merge = bool(groups) and not (is_special or groups[-1].special_token)
        last_group = groups[-1] if can_merge else None
        continues_character = start == position < len(text) and _is_combining_mark(text[start])
        if last_group and (start < position or not last_group.text or continues_character):
            last_group.text += text[position:end]
            last_group.ids.append(token_id)
        else:
            if start > position:
                groups.append(TokenGroup(text[position:start], []))
            groups.append(
                TokenGroup(text[max(start, position) : end], [token_id], token * is_special)
            )
        position = max(position, end)
    if position < len(text):
        groups.append(TokenGroup(text[position:], []))
    return groups


def _include_leading_spaces(
    spec: TokenizerSpec, token: str, text: str, position: int, start: int, end: int
) -> tuple[int, int]:
    """Extends a token's span over its leading spaces, which some offset styles trim."""
    if not spec.keeps_spaces:
        return start, end
    space = byte_alphabet.encode_bytes(b" ") if spec.reads_bytes else SPACE_SYMBOL
    stripped = token.lstrip(space + " ")
    if not stripped and text[start:end].strip().strip(SPACE_SYMBOL):
        end = start  # An added prefix space has the span of the next character.
    uncovered = text[position:start]
    return start - min(len(token) - len(stripped), len(uncovered) - len(uncovered.rstrip())), end


def _render_box(group: TokenGroup, hues: Iterator[int]) -> str:
    if group.special_token:
        style = _SPECIAL_TOKEN_STYLE
    else:
        style = f"background:hsla({next(hues)},80%,55%,.3)" if group.ids else "opacity:.5"
    label = html.escape(group.label)
    label = label.replace(_VISIBLE_SPACE, f'<span style="opacity:.5">{_VISIBLE_SPACE}</span>')
    return (
        f'<span style="{_BOX_STYLE}{style}"><bdi>{label or "&nbsp;"}</bdi>'
        f'<span dir="ltr" style="{_CAPTION_STYLE}">{html.escape(group.caption)}</span></span>'
    )


def _escape_invisible(text: str) -> str:
    """Makes spaces visible, and escapes non-printable characters, such as terminal controls."""
    escaped = (c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return "".join(escaped).replace(" ", _VISIBLE_SPACE)


def _is_combining_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _detect_direction(text: str) -> str:
    """Returns the direction of the first character that has one, or else an empty string."""
    return next(filter(None, (_DIRECTIONS.get(unicodedata.bidirectional(c)) for c in text)), "")


def _compute_width(text: str) -> int:
    """Returns the width of `text` in terminal columns."""
    visible_characters = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible_characters)
