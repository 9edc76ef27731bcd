"""Computes each token's offsets in the input text, and its word id."""

import tensorflow as tf

from keras_tok.ops.core import re2, unicode
from keras_tok.ops.core.arrays import (
    build_mask,
    compute_row_lengths,
    compute_row_splits,
    find_indices,
    put,
    repeat,
    shift_right,
    take,
)
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.text import SPACE, USER_TOKEN, Text
from keras_tok.ops.normalizers.precompiled import parse_precompiled_rules
from keras_tok.ops.pre_tokenizers.words import Words
from keras_tok.spec import TokenizerSpec, byte_alphabet
from keras_tok.spec.normalizers import Precompiled


class OffsetMapper:
    """Maps spans of normalized text to character offsets, according to `spec.offset_style`."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self._style = spec.offset_style
        self._skipped_prefix_pattern = None
        last_normalizer = spec.normalizers[-1] if spec.normalizers else None
        if (
            self._style == "abutting"
            and spec.whitespace.prefix_text
            and isinstance(last_normalizer, Precompiled)
        ):
            character_rules, _ = parse_precompiled_rules(last_normalizer.charsmap)
            space_code_points = [
                SPACE,
                *(
                    code_point
                    for code_point, replacement in character_rules.items()
                    if replacement == " "
                ),
            ]
            self._skipped_prefix_pattern = (
                f"^{re2.format_character_set(space_code_points)}*"
                if spec.whitespace.collapse_whitespace
                else "^"
            )
        if self._style.startswith("trimmed"):
            spaces = byte_alphabet.encode_bytes(b" ") + "".join(
                map(chr, unicode.get_class_members("whitespace"))
            )
            tokens = spec.vocabulary.tokens
            self._leading_space_counts = tf.constant(
                [len(t) - len(t.lstrip(spaces)) for t in tokens]
            )
            self._trailing_space_counts = tf.constant(
                [len(t) - len(t.rstrip(spaces)) for t in tokens]
            )

    def __call__(
        self,
        text: Text,
        starts: tf.Tensor,
        ends: tf.Tensor,
        encoding: Encoding,
        rows: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        # Each row starts with a marker, which counts as one character.
        row_starts = compute_row_splits(tf.strings.length(rows, "UTF8_CHAR") + 1) + 1
        token_row_starts = repeat(row_starts[:-1], encoding.row_splits)
        if self._style == "abutting":
            ends_at_marker = tf.cast(take(text.bytes, starts) >= USER_TOKEN, tf.int32)
            ends = text.get_alignments(ends - ends_at_marker) + ends_at_marker
        else:
            ends = text.get_alignments(ends - 1) + 1
        start_offsets = text.get_alignments(starts) - token_row_starts
        if self._skipped_prefix_pattern is not None:
            start_offsets = self._align_prefix_space(start_offsets, encoding.row_splits, rows)
        return start_offsets, ends - token_row_starts

    def _align_prefix_space(
        self, starts: tf.Tensor, row_splits: tf.Tensor, rows: tf.Tensor
    ) -> tf.Tensor:
        """Aligns the prefix space as sentencepiece does: before characters that are deleted."""
        nonempty_rows = find_indices(compute_row_lengths(row_splits) > 0)
        rows, first_tokens = take(rows, nonempty_rows), take(row_splits, nonempty_rows)
        remainders = tf.strings.regex_replace(
            rows, self._skipped_prefix_pattern, "", replace_global=False
        )
        skipped_counts = tf.strings.length(rows, "UTF8_CHAR") - tf.strings.length(
            remainders, "UTF8_CHAR"
        )
        return put(starts, first_tokens, tf.minimum(take(starts, first_tokens), skipped_counts))

    def trim_spans(
        self, starts: tf.Tensor, ends: tf.Tensor, encoding: Encoding, has_prefix: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Trims spaces if the offset style requires it: the span (2, 6) of "Ġtea" -> (3, 6)"""
        if not self._style.startswith("trimmed"):
            return starts, ends
        leading, trailing = (
            take(self._leading_space_counts, encoding.ids),
            take(self._trailing_space_counts, encoding.ids),
        )
        if has_prefix or self._style == "trimmed_after_prefix":
            is_first = (
                tf.equal(starts, 0) | build_mask(encoding.row_splits, tf.size(starts) + 1)[:-1]
            )
            leading -= tf.cast(is_first & tf.equal(leading, 1), tf.int32)
        starts = tf.minimum(starts + leading, ends)
        return starts, tf.maximum(ends - trailing * tf.cast(ends >= trailing, tf.int32), starts)


def convert_to_byte_offsets(
    rows: tf.Tensor, row_splits: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts character offsets to byte offsets, also for invalid UTF-8: "é!", 1 -> 2"""
    # The appended space provides a byte offset for the end of each row.
    row_starts, _, byte_starts = tf.raw_ops.UnicodeDecodeWithOffsets(
        input=rows + " ", input_encoding="UTF-8"
    )
    token_row_starts = repeat(tf.cast(row_starts[:-1], tf.int32), row_splits)
    starts, ends = (take(byte_starts, token_row_starts + offsets) for offsets in (starts, ends))
    return tf.cast(starts, tf.int32), tf.cast(ends, tf.int32)


def is_spaced_word_start(text: Text, words: Words) -> tf.Tensor:
    """Marks the fragments that start a word delimited by spaces or markers: " Hi", "," -> [T, F]"""
    first_bytes = take(text.bytes, words.starts)
    is_marker = first_bytes >= USER_TOKEN
    return tf.equal(first_bytes, SPACE) | is_marker | shift_right(is_marker)


def compute_word_ids(
    token_splits: tf.Tensor, row_markers: tf.Tensor, is_start: tf.Tensor | None = None
) -> tf.Tensor:
    """Returns the index of each token's word within its row.

    `token_splits` partitions the tokens by fragment, and `row_markers` are the indices of the
    fragments that start a row. Each fragment is a word, unless `is_start` marks the word starts.
    """
    fragment_count = tf.size(token_splits) - 1
    word_indices = (
        tf.range(fragment_count) if is_start is None else tf.cumsum(tf.cast(is_start, tf.int32))
    )
    marker_word_indices = repeat(
        take(word_indices, row_markers), tf.concat([row_markers, [fragment_count]], 0)
    )
    return repeat(word_indices - marker_word_indices - 1, token_splits)
