"""A batch of texts as one string, with edits that track each byte's alignment to the input.

Markers delimit rows and represent added tokens. A marker is encoded like a multibyte character
beyond U+10FFFF, so no valid text contains one, and every stage treats it as a single character.
"""

import builtins
import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow import bitwise

from keras_tok.ops.core.arrays import (
    build_ranges,
    compute_row_splits,
    count_thresholds_reached,
    find_indices,
    interleave,
    repeat,
    shift_left,
    splice,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition, run_branch
from keras_tok.ops.core.re2 import format_negated_set
from keras_tok.ops.core.reserved_bytes import PRETRAINED_TOKEN, ROW_BREAK, SEPARATOR, USER_TOKEN

MARKER_SIZE = 5
MARKER_ENDS = range(0xA0, 0xC0)  # Within a marker, only the last byte is in this range.
MAX_MARKERS = 2**18  # The maximum number of added tokens.
SPACE = ord(" ")
# The minimum lead bytes of UTF-8 sequences of 2, 3 and 4 bytes.
MULTIBYTE_LEAD_THRESHOLDS = (0xC0, 0xE0, 0xF0)


def encode_marker(marker_type: int, index: int = 0) -> bytes:
    digits = (0x80 + (index >> shift & 31) for shift in (15, 10, 5))
    return bytes([marker_type, *digits, MARKER_ENDS[index & 31]])


ROW_MARKER = encode_marker(ROW_BREAK)
# Separates a text from its continuation. Like a user-added token, it adds and strips no space.
CONTINUATION_MARKER = encode_marker(USER_TOKEN, MAX_MARKERS)
_TOO_LARGE_MESSAGE = "Normalizing could make this text longer than 2 GiB. Use smaller batches."


type Replacements = tf.Tensor | bytes  # One per span, or one for all spans.


class Characters(NamedTuple):
    starts: tf.Tensor  # The index of each character's first byte.
    points: tf.Tensor  # The code point of each character.


class Text:
    """A batch of rows joined in `string`, with a row marker before the first and after each.

    `alignments` is None unless offsets are required. For each byte, it holds the index of the
    source character in the original joined string.
    """

    def __init__(self, string: tf.Tensor, alignments: tf.Tensor | None = None) -> None:
        self.string = string
        self.alignments = alignments

    @classmethod
    def join(cls, rows: tf.Tensor) -> "Text":
        return cls(
            tf.strings.reduce_join(tf.concat([[""], rows, [""]], 0), 0, separator=ROW_MARKER)
        )

    def split_rows(self) -> tf.Tensor:
        """Returns the rows. This is the inverse of `join`."""
        return self.get_substrings(*self.find_parts())

    def with_alignments(self) -> "Text":
        # The alignment increases by 1 per byte, except at continuation bytes.
        continuation_indices = find_indices(~is_character_start(self.bytes))
        continuation_counts = tf.range(tf.size(continuation_indices) + 1)
        starts, ends = (
            tf.concat([[0], continuation_indices], 0),
            tf.concat([continuation_indices, tf.shape(self.bytes)], 0),
        )
        return Text(
            self.string, build_ranges(starts - continuation_counts, ends - continuation_counts)[0]
        )

    @functools.cached_property
    def bytes(self) -> tf.Tensor:
        return tf.io.decode_raw(self.string, tf.uint8)

    def get_alignments(self, indices: tf.Tensor) -> tf.Tensor:
        return take(self.alignments, indices)

    def is_from_row_start(self, indices: tf.Tensor) -> tf.Tensor:
        """Returns whether each byte at `indices` is aligned to the first character of its row."""
        row_breaks = find_indices(tf.equal(self.bytes, ROW_BREAK))
        preceding_breaks = take(row_breaks, tf.searchsorted(row_breaks, indices, side="right") - 1)
        return tf.equal(self.get_alignments(indices), self.get_alignments(preceding_breaks) + 1)

    def find_character_starts(self) -> tf.Tensor:
        return find_indices(is_character_start(self.bytes))

    def decode_characters(self) -> Characters:
        """Decodes UTF-8 with one gather per character: "aé" -> starts [0, 1], points [97, 233]"""
        starts = self.find_character_starts()
        # A window holds all 8 bits of its first byte, then the low 6 bits of each of the next 3.
        int_bytes = tf.cast(self.bytes, tf.int32)
        next_bits = tf.cast(bitwise.bitwise_and(shift_left(self.bytes), 0x3F), tf.int32)
        pairs = bitwise.left_shift(int_bytes, 6) + next_bits
        tails = bitwise.bitwise_and(shift_left(pairs, 2), 0xFFF)
        windows = take(bitwise.left_shift(pairs, 12) + tails, starts)
        extra_bytes = count_thresholds_reached(
            windows, [lead << 18 for lead in MULTIBYTE_LEAD_THRESHOLDS]
        )
        payload_mask = bitwise.bitwise_or(bitwise.left_shift(2**6, 5 * extra_bytes) - 1, 0x7F)
        points = bitwise.bitwise_and(
            bitwise.right_shift(windows, 18 - 6 * extra_bytes), payload_mask
        )
        return Characters(starts, points)

    def contains(self, pattern: str) -> tf.Tensor:
        """Returns whether the RE2 `pattern` matches anywhere. Stops at the first match."""
        remainder = tf.strings.regex_replace(
            self.string, pattern.encode(), "", replace_global=False
        )
        return tf.not_equal(remainder, self.string)

    def get_substrings(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.Substr(input=self.string, pos=starts, len=ends - starts)

    def find_parts(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the starts and ends of the spans between row breaks and pretrained tokens."""
        boundaries = find_indices(self.bytes >= PRETRAINED_TOKEN)
        return boundaries[:-1] + MARKER_SIZE, boundaries[1:]

    def find(self, pattern: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the starts and ends of the matches of an RE2 pattern: "a--b", "-+" -> [1], [3]"""
        marked = tf.strings.regex_replace(
            self.string, pattern.encode(), SEPARATOR + rb"\0" + SEPARATOR
        )
        match_bounds = find_indices(tf.equal(tf.io.decode_raw(marked, tf.uint8), ord(SEPARATOR)))
        match_bounds -= tf.range(tf.size(match_bounds))
        return match_bounds[::2], match_bounds[1::2]

    def edit(
        self,
        starts: tf.Tensor,
        ends: tf.Tensor,
        replacements: Replacements,
        anchors: tf.Tensor | None = None,
    ) -> "Text":
        """Replaces sorted, non-overlapping spans: "abc", [1], [2], "xx" -> "axxc"

        Each replacement gets the alignment of the byte at `anchors`, which defaults to `starts`.
        """
        byte_count = tf.strings.length(self.string)
        kept_segments = self.get_substrings(
            tf.concat([[0], ends], 0), tf.concat([starts, [byte_count]], 0)
        )
        if isinstance(replacements, bytes) and len(replacements) <= 1:
            string = tf.strings.reduce_join(kept_segments, 0, separator=replacements)
            lengths = tf.fill(tf.shape(starts), len(replacements))
        else:
            replacements = tf.broadcast_to(replacements, tf.shape(starts))
            lengths = tf.strings.length(replacements)
            capacity = tf.cast(tf.int32.max - byte_count, tf.int64)
            fits = tf.reduce_sum(tf.cast(lengths, tf.int64)) < capacity
            segments = interleave(
                assert_condition(kept_segments, fits, _TOO_LARGE_MESSAGE),
                tf.concat([replacements, [""]], 0),
            )
            string = tf.strings.reduce_join(segments, 0)
        if self.alignments is None:
            return Text(string)

        row_splits = compute_row_splits(lengths)
        anchor_alignments = self.get_alignments(starts if anchors is None else anchors)
        new_alignments, rows = repeat(anchor_alignments, row_splits), tf.range(tf.size(starts))
        alignments, _ = splice(self.alignments, starts, ends, new_alignments, row_splits, rows)
        return Text(string, alignments)

    def insert_before(self, pattern: str, prefix: builtins.bytes) -> "Text":
        """Inserts `prefix` before each match of an RE2 pattern: "a-b", "-", b"+" -> "a+-b" """
        if self.alignments is None:
            return Text(tf.strings.regex_replace(self.string, pattern.encode(), prefix + rb"\0"))
        starts, _ = self.find(pattern)
        return self.apply_if(tf.size(starts) > 0, lambda text: text.edit(starts, starts, prefix))

    def apply_if(
        self,
        condition: tf.Tensor,
        if_true: Callable[["Text"], "Text"],
        if_false: Callable[["Text"], "Text"] = lambda text: text,
    ) -> "Text":
        """Returns `if_true(self)` if `condition`, else `if_false(self)`. Only one branch runs."""

        def run_step(step: Callable[[Text], Text]) -> list[tf.Tensor]:
            # Pass a copy, because a tensor cached inside a branch cannot be used outside it.
            text = step(Text(self.string, self.alignments))
            return [text.string] if text.alignments is None else [text.string, text.alignments]

        outputs = run_branch(condition, lambda: run_step(if_true), lambda: run_step(if_false))
        return Text(*tf.nest.flatten(outputs))


def check_growth(string: tf.Tensor, factor: int) -> tf.Tensor:
    """Returns `string`, after asserting that `factor` times its length fits in int32."""
    if factor <= 1:
        return string
    return assert_condition(
        string, tf.strings.length(string) <= tf.int32.max // factor, _TOO_LARGE_MESSAGE
    )


def is_character_start(text_bytes: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(text_bytes, tf.int8) >= -0x40  # Continuation bytes are 0x80 to 0xBF.


def replace_invalid_utf8(rows: tf.Tensor) -> tf.Tensor:
    """Replaces invalid byte sequences: b"a\\xffb" -> "a\\ufffdb"

    Validating first is much faster than always transcoding.
    """
    return run_branch(is_valid_utf8(rows), lambda: rows, lambda: transcode_utf8(rows))


def is_valid_utf8(rows: tf.Tensor) -> tf.Tensor:
    """Returns whether all of `rows` are valid UTF-8: ["a", b"\\xff"] -> False"""
    # Without the end anchor, RE2 records a match after each character, which is slow.
    pattern = f"{format_negated_set([])}*(?m:$)"
    return tf.reduce_all(tf.strings.regex_full_match(rows, pattern))


def transcode_utf8(rows: tf.Tensor) -> tf.Tensor:
    """Decodes and encodes `rows`, which replaces invalid byte sequences with U+FFFD."""
    return tf.strings.unicode_transcode(rows, "UTF-8", "UTF-8")
