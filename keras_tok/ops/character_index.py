"""Addresses the characters of a batch of texts by one index, for ops that return spans."""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_tok.ops.core.arrays import compute_row_splits, take
from keras_tok.ops.core.text import Text


class CharacterIndex:
    """Numbers the characters of valid UTF-8 rows. The marker around each row is one character.

    ["ab", "é"] -> `row_starts` [1, 4, 6], whose last item is the number of characters
    """

    def __init__(self, rows: tf.Tensor) -> None:
        self.text = Text.join(rows)
        self.byte_starts = self.text.find_character_starts()
        self.row_lengths = tf.strings.length(rows, "UTF8_CHAR")
        self.row_starts = compute_row_splits(self.row_lengths + 1) + 1

    @functools.cached_property
    def code_points(self) -> tf.Tensor:
        """The code point of each character. That of a marker is beyond the Unicode range."""
        _, code_points = self.text.decode_characters()
        return code_points

    def get_substrings(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Returns the text of each span: rows ["ab", "é"], [2, 4], [3, 5] -> ["b", "é"]"""
        return self.text.get_substrings(
            take(self.byte_starts, starts), take(self.byte_starts, ends)
        )


def count_at_or_before(positions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Counts the sorted `positions` up to each target: [0, 4, 9], [4, 9] -> [2, 3]"""
    return _search_sorted(tf.raw_ops.UpperBound, positions, targets)


def find_at_or_before(positions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Rounds each target down to one of the sorted `positions`: [0, 4, 9], [4, 8] -> [4, 4]"""
    return take(positions, count_at_or_before(positions, targets) - 1)


def find_at_or_after(positions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Rounds each target up to one of the sorted `positions`: [0, 4, 9], [4, 8] -> [4, 9]"""
    return take(positions, _search_sorted(tf.raw_ops.LowerBound, positions, targets))


def _search_sorted(
    search: Callable[..., tf.Tensor], positions: tf.Tensor, targets: tf.Tensor
) -> tf.Tensor:
    """Runs the op of `tf.searchsorted`, whose shape arithmetic would add ten ops to a loop body."""
    indices = search(sorted_inputs=tf.expand_dims(positions, 0), values=tf.expand_dims(targets, 0))
    return tf.squeeze(indices, 0)
