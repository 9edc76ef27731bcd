"""Finds where a chunk may end: at a separator, or between words, clusters or characters."""

import functools
from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.character_index import (
    CharacterIndex,
    count_at_or_before,
    find_at_or_after,
    find_at_or_before,
)
from keras_tok.ops.core import re2
from keras_tok.ops.core.arrays import (
    build_mask,
    compute_row_lengths,
    find_indices,
    is_run_start,
    repeat,
    select,
    shift_right,
    take,
)
from keras_tok.ops.core.character_classes import CharacterClasses
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.text import SPACE

_FIRST_CJK_BYTE = 0xE3
# The classes of characters that form grapheme clusters.
_EXTENDER, _JOINER, _REGIONAL_INDICATOR = 1, 2, 3
# In addition to combining marks: the Thai and Lao vowel AM, the non-joiner, halfwidth voicing
# marks, skin tones, emoji tags, and the vowels and finals of Hangul.
_OTHER_EXTENDERS = [
    *(0x0E33, 0x0EB3, 0x200C, 0xFF9E, 0xFF9F),
    *range(0x1F3FB, 0x1F400),
    *range(0xE0020, 0xE0080),
    *range(0x1160, 0x1200),
]


class SeparatorMatches(NamedTuple):
    """For each match of a separator, the inclusive range of boundaries at which a chunk may end.

    The first item is a sentinel that precedes every boundary.
    """

    first_boundaries: tf.Tensor
    last_boundaries: tf.Tensor
    # The character to split at, if it is inside the token after the boundary. Otherwise 0.
    inner_splits: tf.Tensor


class ChunkBoundaries:
    """Holds the sorted boundaries between `words`, grapheme `clusters` and `characters`.

    Boundary i is before token i. Each tensor includes the start and the end of every row.

    Args:
        index: The texts.
        encoding: Their tokens, with offsets and word ids.
        max_tokens: A scalar. A word with more tokens is divided by finer boundaries.
    """

    def __init__(self, index: CharacterIndex, encoding: Encoding, max_tokens: tf.Tensor) -> None:
        self._index, self._row_splits = index, encoding.row_splits
        shifts = repeat(index.row_starts[:-1], encoding.row_splits)
        self._starts, self._ends = starts, ends = encoding.starts + shifts, encoding.ends + shifts
        classes = tf.io.decode_raw(_build_classifier()(index.text), tf.uint8)
        is_space = tf.equal(classes, SPACE)
        self._non_whitespace = find_indices(~is_space)
        self._continues_cluster = _is_cluster_continuation(classes)

        # Each mask has an item for each token, and one more for the end.
        is_row_edge = build_mask(encoding.row_splits, tf.size(starts) + 1)
        is_new_character = (starts >= shift_right(ends)) & (starts > shift_right(starts))
        is_new_cluster = is_new_character & ~take(self._continues_cluster, starts)
        self._between_clusters = between_clusters = _append_false(is_new_cluster) | is_row_edge
        at_space = _append_false(take(is_space, starts) | take(is_space, starts - 1))
        between_words = between_clusters & _append_false(is_run_start(encoding.word_ids))
        lead_bytes = take(index.text.bytes, take(index.byte_starts, starts))
        is_cjk = _append_false(lead_bytes >= _FIRST_CJK_BYTE)
        is_boundary = is_row_edge | (between_clusters & at_space) | (between_words & is_cjk)
        for is_finer_boundary in (between_words, between_clusters):
            is_boundary |= is_finer_boundary & _is_in_long_run(is_boundary, max_tokens)
        self.words = find_indices(is_boundary)
        self.clusters = find_indices(between_clusters)
        self.characters = find_indices(_append_false(is_new_character) | is_row_edge)

    def find_separator(self, separator: str) -> SeparatorMatches:
        """Returns the boundaries in the leading whitespace of "\\n# ", or the trailing one of ". ".

        Tokens "a", ".", " ", "b" and ". " -> after the sentinel, the boundaries 2 to 3
        """
        if separator[0].isspace():
            low, high = 0, len(separator) - len(separator.lstrip())
        else:
            low, high = len(separator.rstrip()), len(separator)
        byte_starts, _ = self._index.text.find(re2.escape_literal(separator))
        match_starts = tf.searchsorted(self._index.byte_starts, byte_starts)
        firsts = tf.searchsorted(self._starts, match_starts + low)
        lasts = tf.searchsorted(self._ends, match_starts + high, side="right")
        # A token such as "。这" has no boundary at its separator.
        is_inside_token = firsts > lasts
        firsts = tf.minimum(firsts, lasts)
        inner_splits = tf.where(is_inside_token, match_starts + high, 0)
        is_valid = take(self._between_clusters, firsts) & ~take(
            self._continues_cluster, inner_splits
        )
        return SeparatorMatches(
            *(tf.pad(select(each, is_valid), [[1, 0]]) for each in (firsts, lasts, inner_splits))
        )

    def compute_spans(self, firsts: tf.Tensor, stops: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the characters of token ranges, with adjacent ones that no token covers.

        A normalizer may drop a character, such as an accent, that still belongs to the text.
        "e\\u0301 b" as the tokens "e", "b", and the range [0], [1] -> the span of "e\\u0301"
        """
        row_splits, row_starts = self._row_splits, self._index.row_starts
        rows = count_at_or_before(row_splits, firsts) - 1
        starts, ends = take(self._starts, firsts), take(self._ends, stops - 1)
        lower_bounds = tf.where(
            tf.equal(firsts, take(row_splits, rows)), take(row_starts, rows), starts
        )
        upper_bounds = tf.where(
            tf.equal(stops, take(row_splits, rows + 1)),
            take(row_starts, rows + 1) - 1,
            take(self._starts, tf.minimum(stops, tf.size(self._starts) - 1)),
        )
        return (
            tf.minimum(starts, find_at_or_after(self._non_whitespace, lower_bounds)),
            tf.maximum(ends, find_at_or_before(self._non_whitespace, upper_bounds - 1) + 1),
        )


@functools.cache
@tf.init_scope()
def _build_classifier() -> CharacterClasses:
    classes: list[tuple[str | list[int], int]] = [
        ("whitespace", SPACE),
        ("mark", _EXTENDER),
        (_OTHER_EXTENDERS, _EXTENDER),
        ([0x200D], _JOINER),
        (list(range(0x1F1E6, 0x1F200)), _REGIONAL_INDICATOR),
    ]
    printable = "".join(map(chr, range(SPACE, 0x7F)))
    return CharacterClasses.from_members(ord("x"), ord("x"), classes, printable)


def _is_cluster_continuation(classes: tf.Tensor) -> tf.Tensor:
    """The classes of "e", U+0301, "a" -> [F, T, F]. A flag is a pair of regional indicators."""
    indicators = find_indices(tf.equal(classes, _REGIONAL_INDICATOR))
    indices = tf.range(tf.size(indicators))
    run_ids = indicators - indices
    is_second = tf.equal((indices - tf.searchsorted(run_ids, run_ids)) % 2, 1)
    is_attached = (classes <= _JOINER) | tf.equal(shift_right(classes), _JOINER)
    return is_attached | build_mask(select(indicators, is_second), tf.size(classes))


def _is_in_long_run(is_boundary: tf.Tensor, max_tokens: tf.Tensor) -> tf.Tensor:
    """Marks runs of more than `max_tokens` tokens: [T, T, F, T], 1 -> [F, T, T, F]"""
    boundaries = find_indices(is_boundary)
    return _append_false(repeat(compute_row_lengths(boundaries), boundaries) > max_tokens)


def _append_false(mask: tf.Tensor) -> tf.Tensor:
    return tf.concat([mask, [False]], 0)
