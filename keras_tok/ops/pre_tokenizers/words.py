"""The words of a text, and the word boundaries that pre-tokenizers compute."""

from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.core.arrays import find_indices, is_run_start, shift_right, take
from keras_tok.ops.core.reserved_bytes import USER_TOKEN
from keras_tok.ops.core.text import MARKER_SIZE, Text


class Words(NamedTuple):
    """The units that a model encodes independently. Each marker is a separate word."""

    strings: tf.Tensor
    starts: tf.Tensor  # Byte offsets.

    @classmethod
    def from_starts(cls, text: Text, starts: tf.Tensor) -> "Words":
        """Splits `text` at `starts`: "ab c", [0, 2] -> "ab", " c"

        The last word gets a negative length, for which `Substr` returns the rest of the string.
        """
        return cls(text.get_substrings(starts, tf.concat([starts[1:], [-1]], 0)), starts)


class Boundaries(NamedTuple):
    """The intermediate state of pre-tokenization. Each mask has one element per character."""

    text: Text
    is_start: tf.Tensor | None = None  # None while markers are the only boundaries.
    is_dropped: tf.Tensor | None = None

    def get_first_bytes(self) -> tf.Tensor:
        return take(self.text.bytes, self.text.find_character_starts())

    def get_start_mask(self) -> tf.Tensor:
        """Returns `is_start`, or the marker boundaries if no pre-tokenizer has set it."""
        if self.is_start is not None:
            return self.is_start
        is_marker = self.get_first_bytes() >= USER_TOKEN
        return is_marker | shift_right(is_marker)

    def split(self, split_points: tf.Tensor, is_match: tf.Tensor, behavior: str) -> "Boundaries":
        """Adds the `split_points` that `behavior` keeps.

        `split_points` is true at the start of each match, and of each span between matches.
        """
        after_match, is_dropped = shift_right(is_match), self.is_dropped
        match behavior:
            case "Contiguous":
                split_points = tf.not_equal(is_match, after_match)
            case "MergedWithPrevious":
                split_points &= after_match | ~is_match
            case "MergedWithNext":
                split_points &= is_match | ~after_match
            case "Removed":
                is_dropped = is_match if is_dropped is None else is_dropped | is_match
        return Boundaries(self.text, self.get_start_mask() | split_points, is_dropped)

    def expand(self, text: Text, source_indices: tf.Tensor) -> "Boundaries":
        """Maps the boundaries onto a longer `text`.

        `source_indices` holds the index of the old character for each new character.
        """
        is_start = None if self.is_start is None else take(self.is_start, source_indices)
        return Boundaries(
            text,
            None if is_start is None else is_start & is_run_start(source_indices),
            None if self.is_dropped is None else take(self.is_dropped, source_indices),
        )

    def to_words(self) -> Words:
        first_indices = find_indices(self.get_start_mask())
        words = Words.from_starts(self.text, take(self.text.find_character_starts(), first_indices))
        if self.is_dropped is None:
            return words
        kept = find_indices(~take(self.is_dropped, first_indices))
        return Words(*(take(field, kept) for field in words))


def is_beside_marker(text: Text) -> tf.Tensor:
    """Returns a mask of the first byte of each marker, and the first byte after it."""
    is_marker = text.bytes >= USER_TOKEN
    return is_marker | shift_right(is_marker, MARKER_SIZE)
