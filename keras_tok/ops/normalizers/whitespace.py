"""Steps that strip, collapse and insert spaces. Each processes the text's parts independently."""

import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import find_indices, put, select, shift_left, shift_right, take
from keras_tok.ops.core.text import (
    MARKER_SIZE,
    PRETRAINED_TOKEN,
    ROW_BREAK,
    SPACE,
    USER_TOKEN,
    Text,
)


def measure_leading_whitespace(strings: tf.Tensor) -> tf.Tensor:
    """Returns the byte count of each string's leading whitespace: [" a", "b"] -> [1, 0]"""
    return _measure_match(strings, f"^[{unicode.format_regex_class('whitespace')}]+")


def measure_trailing_whitespace(strings: tf.Tensor) -> tf.Tensor:
    """Returns the byte count of each string's trailing whitespace: ["a  ", "b"] -> [2, 0]"""
    return _measure_match(strings, f"[{unicode.format_regex_class('whitespace')}]+$")


def _measure_match(strings: tf.Tensor, pattern: str) -> tf.Tensor:
    remainder = tf.strings.regex_replace(strings, pattern, "", replace_global=False)
    return tf.strings.length(strings) - tf.strings.length(remainder)


def strip_start(text: Text) -> Text:
    """Removes leading whitespace: " a " -> "a " """
    starts, ends = text.find_parts()
    return text.edit(
        starts, starts + measure_leading_whitespace(text.get_substrings(starts, ends)), b""
    )


def strip_end(text: Text) -> Text:
    """Removes trailing whitespace: " a " -> " a" """
    starts, ends = text.find_parts()
    return text.edit(
        ends - measure_trailing_whitespace(text.get_substrings(starts, ends)), ends, b""
    )


def strip_trailing_space_symbols(text: Text) -> Text:
    """Removes trailing spaces and ▁: "a ▁" -> "a" """
    starts, ends = text.find_parts()
    return _delete_spans(
        text, ends - _measure_match(text.get_substrings(starts, ends), "[ ▁]+$"), ends
    )


def collapse_spaces(text: Text) -> Text:
    """Removes leading, trailing and repeated spaces: " a  b " -> "a b" """
    is_space, is_part_boundary = tf.equal(text.bytes, SPACE), text.bytes >= PRETRAINED_TOKEN
    is_extra = is_space & (
        shift_right(is_part_boundary, MARKER_SIZE) | shift_left(is_part_boundary | is_space)
    )
    return text.apply_if(tf.reduce_any(is_extra), lambda text: _delete_extra_spaces(text, is_extra))


def _delete_extra_spaces(text: Text, is_extra: tf.Tensor) -> Text:
    """Deletes redundant spaces.

    `is_extra` marks each space that is adjacent to a part boundary or precedes another space.
    """
    starts = find_indices(is_extra & ~shift_right(is_extra))
    ends = find_indices(is_extra & ~shift_left(is_extra)) + 1
    ends += tf.cast(tf.equal(take(text.bytes, ends), SPACE), tf.int32)
    adjacent_bytes = tf.maximum(take(text.bytes, starts - MARKER_SIZE), take(text.bytes, ends))
    return _delete_spans(text, starts + tf.cast(adjacent_bytes < PRETRAINED_TOKEN, tf.int32), ends)


def _delete_spans(text: Text, starts: tf.Tensor, ends: tf.Tensor) -> Text:
    """Deletes spans. If a span ends its row, the row's end is aligned to the span's start."""
    if text.alignments is not None:
        last_spans = find_indices(tf.equal(take(text.bytes, ends), ROW_BREAK))
        new_ends = text.get_alignments(take(starts, last_spans))
        text = Text(text.string, put(text.alignments, take(ends, last_spans), new_ends))
    return text.edit(starts, ends, b"")


def align_spaces_to_words(text: Text) -> Text:
    """Aligns the space before each word to the word's first character, for offsets."""
    if text.alignments is None:
        return text
    is_space = tf.equal(text.bytes, SPACE)
    return Text(text.string, tf.where(is_space, shift_left(text.alignments), text.alignments))


def prepend_prefix(
    text: Text,
    prefix: str,
    *,
    to_rows: bool,
    after_tokens: bool = True,
    always: bool = True,
    needs_first_character: bool = False,
) -> Text:
    """Prepends `prefix` to parts of the text: "a" -> " a"

    Empty parts, and parts that start with a user-added token, get no prefix. The options
    correspond to the fields of `WhitespaceOptions`.
    """
    # At the start of a part, this is the first byte of the preceding marker.
    marker_types = shift_right(text.bytes, MARKER_SIZE)
    if to_rows and after_tokens:
        needs_prefix = marker_types >= PRETRAINED_TOKEN
    else:
        needs_prefix = tf.equal(marker_types, ROW_BREAK if to_rows else PRETRAINED_TOKEN)
    needs_prefix &= text.bytes < USER_TOKEN
    if not always:
        needs_prefix &= tf.not_equal(text.bytes, SPACE)
    starts = find_indices(needs_prefix)
    if needs_first_character:
        starts = select(starts, text.is_from_row_start(starts))
    return text.edit(starts, starts, prefix.encode())
