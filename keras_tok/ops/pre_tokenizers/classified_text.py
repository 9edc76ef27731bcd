"""Represents text by the character classes that the common split patterns distinguish."""

import functools
import string

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    find_indices,
    shift_left,
    shift_right,
    take,
)
from keras_tok.ops.core.character_classes import CharacterClasses

# Class ids in ascending order: whitespace, symbols, numbers, the marker and letters.
TAB, NEWLINE, BLANK = b"\t\n "
SYMBOL, SHORT_CONTRACTION, LONG_CONTRACTION, ACCENT = b"!#%&"
NUMBER, MARKER = b"1@"
UPPER, CASELESS, LONG_S, LOWER = b"A_`a"
# The rules match ' and / literally. The others are frequent, so it is faster not to replace them.
LITERAL_SYMBOLS = "'/\"(),-."


@functools.cache
@tf.init_scope()
def build_character_classes() -> CharacterClasses:
    classes: list[tuple[str | list[int], int]] = [
        *{"mark": ACCENT, "letter": CASELESS, "upper": UPPER, "lower": LOWER}.items(),
        *{"number": NUMBER, "whitespace": TAB}.items(),
        ([ord("\n"), ord("\r")], NEWLINE),
        ([ord("ſ")], LONG_S),  # It matches "s" in a case-insensitive pattern.
    ]
    return CharacterClasses.from_members(
        SYMBOL, MARKER, classes, kept=f"{string.ascii_letters} {LITERAL_SYMBOLS}"
    )


class ClassifiedText:
    """The class of each character, and the boundaries that rules must not look across.

    There is a boundary before and after each marker, and wherever `is_start` is true.
    """

    def __init__(self, class_string: tf.Tensor, is_start: tf.Tensor | None) -> None:
        self.class_string = class_string
        self.classes = tf.io.decode_raw(self.class_string, tf.uint8)
        is_marker = tf.equal(self.classes, MARKER)
        self.is_start = is_marker | shift_right(is_marker)
        if is_start is not None:
            self.is_start |= is_start
        self._has_previous = ~self.is_start
        self.has_next = shift_left(self._has_previous)

    def is_after(self, mask: tf.Tensor) -> tf.Tensor:
        """Returns whether the previous character is in `mask`: [T, F, F] -> [F, T, F]"""
        return shift_right(mask) & self._has_previous

    def is_before(self, mask: tf.Tensor) -> tf.Tensor:
        """Returns whether the next character is in `mask`: [F, F, T] -> [F, T, F]"""
        return shift_left(mask) & self.has_next

    def find_run_lasts(self, mask: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        """Returns the last index of the run at each of `indices`: [T, T, F, T], [0, 3] -> [1, 3]"""
        last_indices = find_indices(mask & ~self.is_before(mask))
        return take(last_indices, tf.searchsorted(last_indices, indices))

    def mask_every_nth(self, mask: tf.Tensor, n: int) -> tf.Tensor:
        """Marks every `n`th element of each run: [T, T, T, F, T], 2 -> [T, F, T, F, T]"""
        first_indices = find_indices(mask & ~self.is_after(mask))
        return self.build_mask(
            build_ranges(first_indices, self.find_run_lasts(mask, first_indices) + 1, n)[0]
        )

    def build_mask(self, indices: tf.Tensor) -> tf.Tensor:
        """Returns a mask over the characters: [1] -> [F, T, F] for 3 characters."""
        return build_mask(indices, tf.size(self.classes))
