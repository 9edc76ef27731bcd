"""Builds RE2 patterns from literal text and from sets of code points."""

import itertools
import os
from collections.abc import Callable, Iterable

import numpy as np

NEVER_MATCHES = r"[^\x00-\x{10ffff}]"


def escape_literal(text: str) -> str:
    """Returns a pattern that matches `text` literally: "a+" -> "a\\x{2b}" """
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def format_character_set(code_points: Iterable[int]) -> str:
    """Returns a pattern that matches one of `code_points`: [97, 98, 99] -> "[\\x{61}-\\x{63}]" """
    ranges = _format_code_points(code_points)
    return f"[{ranges}]" if ranges else NEVER_MATCHES


def format_negated_set(code_points: Iterable[int]) -> str:
    """Returns a pattern for any character not in `code_points`.

    Surrogates are excluded explicitly, because RE2 would match them.
    """
    return rf"[^{_format_code_points(code_points)}\x{{d800}}-\x{{dfff}}]"


def _format_code_points(code_points: Iterable[int]) -> str:
    sorted_points = np.sort(
        code_points if isinstance(code_points, np.ndarray) else list(code_points)
    )
    is_first = np.diff(sorted_points, prepend=-2) > 1
    return format_ranges(
        zip(sorted_points[is_first], sorted_points[np.roll(is_first, -1)], strict=True)
    )


def format_ranges(ranges: Iterable[tuple[int, int]]) -> str:
    """Formats inclusive ranges as the body of a character set: [(97, 99)] -> "\\x{61}-\\x{63}" """
    return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in ranges)


def format_longest_match(
    words: Iterable[str], escape: Callable[[str], str] = escape_literal
) -> str:
    """Returns a pattern for the longest of `words`: "ab", "abc", "ad" -> "(?:a(?:b(?:c)?|d))"

    The pattern is structured as a trie, because RE2 fails on a flat alternation of thousands of
    words. It has the same meaning in `tokenizers` and, with `escape=re.escape`, in Python.
    """

    def format_trie(suffixes: list[str]) -> str:
        is_optional = not suffixes[0]
        branches = []
        for _, grouped in itertools.groupby(suffixes[is_optional:], key=lambda suffix: suffix[0]):
            group = list(grouped)
            prefix = os.path.commonprefix([group[0], group[-1]])  # noqa: RUF071
            branches.append(
                escape(prefix) + format_trie([suffix[len(prefix) :] for suffix in group])
            )
        return f"(?:{'|'.join(branches)}){'?' * is_optional}" if branches else ""

    return format_trie(sorted(set(words)))
