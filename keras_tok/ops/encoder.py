"""Encodes batches of strings to token ids, offsets and word ids."""

import tensorflow as tf

from keras_tok.ops import offsets
from keras_tok.ops.core.arrays import compute_row_ids, compute_row_splits, repeat, select, take
from keras_tok.ops.core.control_flow import assert_condition, run_branch
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.reserved_bytes import USER_TOKEN
from keras_tok.ops.core.text import CONTINUATION_MARKER, Text, is_valid_utf8, transcode_utf8
from keras_tok.ops.models.text_model import CONTINUATION_MARKER_ID, build_stages
from keras_tok.ops.models.word_level import fuse_unknown
from keras_tok.ops.pre_tokenizers.added_tokens import SpecialTokens
from keras_tok.spec import SPACE_SYMBOL, TokenizerSpec, WordLevel

# Byte positions are int32, and normalization can expand text by a factor of 11.
MAX_BATCH_BYTES = 2**27
_ROW_OVERHEAD_BYTES = 4


class Encoder(tf.Module):
    """Encodes strings to token ids.

    With `with_special`, the model may also produce the special tokens in its own vocabulary. With
    `sample`, it draws a random segmentation.
    """

    def __init__(
        self, spec: TokenizerSpec, with_special: bool = False, sample: bool = False
    ) -> None:
        super().__init__()
        stages = build_stages(spec, with_special, sample)
        self._normalizer, self._word_encoder, self._encode_whole_text = stages
        self._offset_mapper, self._model = offsets.OffsetMapper(spec), spec.model

    @property
    def supports_whole_text(self) -> bool:
        return self._encode_whole_text is not None

    def __call__(
        self,
        rows: tf.Tensor,
        *,
        match_special: bool,
        unit: str | None = None,
        word_ids: bool = False,
        rows_are_words: bool = False,
        trims: bool = True,
        whole_text: bool = False,
    ) -> Encoding:
        """Tokenizes a batch of strings. If `unit` is "char" or "byte", also computes offsets.

        If `trims` is False, offsets include the spaces that `spec.offset_style` would trim.
        `whole_text` skips splitting into words, which is faster on short input.
        """
        valid_rows = _validate_rows(rows)
        text, encoding = self._tokenize(
            valid_rows, match_special, rows_are_words, bool(unit), word_ids, whole_text
        )
        if unit:
            starts, ends = self._offset_mapper(
                text, encoding.starts, encoding.ends, encoding, valid_rows
            )
            if trims:
                starts, ends = self._offset_mapper.trim_spans(
                    starts, ends, encoding, rows_are_words
                )
            if unit == "byte":
                starts, ends = offsets.convert_to_byte_offsets(
                    rows, encoding.row_splits, starts, ends
                )
            encoding = encoding._replace(starts=starts, ends=ends)
        else:
            encoding = encoding._replace(starts=None, ends=None)
        if isinstance(self._model, WordLevel) and self._model.fuse_unknown:
            return fuse_unknown(encoding, self._model.unknown_id)
        return encoding

    def encode_continued(
        self, rows: tf.Tensor, continuations: tf.Tensor, *, match_special: bool
    ) -> tuple[Encoding, tf.Tensor]:
        """Tokenizes each row with its continuation, and returns a mask of continuation tokens.

        No token spans the boundary, and no prefix space is inserted there.
        """
        rows, continuations = tf.split(_validate_rows(tf.concat([rows, continuations], 0)), 2)
        has_row = tf.not_equal(rows, "")
        markers = tf.where(has_row & tf.not_equal(continuations, ""), CONTINUATION_MARKER, b"")
        _, tokens = self._tokenize(rows + markers + continuations, match_special)
        is_marker, row_splits = tf.equal(tokens.ids, CONTINUATION_MARKER_ID), tokens.row_splits
        markers_before = compute_row_splits(tf.cast(is_marker, tf.int32))
        follows_marker = markers_before[:-1] > repeat(
            take(markers_before, row_splits[:-1]), row_splits
        )
        is_continuation = follows_marker | take(~has_row, compute_row_ids(row_splits))
        encoding = Encoding(
            select(tokens.ids, ~is_marker), row_splits - take(markers_before, row_splits)
        )
        return encoding, select(is_continuation, ~is_marker)

    def encode_parts(
        self, parts: tf.RaggedTensor, is_trusted: tf.Tensor
    ) -> tuple[Encoding, tf.Tensor, tf.Tensor]:
        """Tokenizes each row of parts as one text. Also returns each token's first and last part.

        Special tokens match only in trusted parts, and belong to the part in which they start.
        """
        parts = parts.with_values(_validate_rows(parts.values))
        # The marker before a row is one character, which is counted in the row's first part.
        part_row_splits = tf.cast(parts.row_splits, tf.int32)
        marker_counts = tf.math.bincount(part_row_splits[:-1], minlength=part_row_splits[-1] + 1)
        character_counts = tf.strings.length(parts.values, "UTF8_CHAR") + marker_counts[:-1]
        character_splits = compute_row_splits(character_counts)
        is_untrusted = repeat(tf.cast(~is_trusted, tf.int32), character_splits)
        untrusted_before = compute_row_splits(is_untrusted)
        rows = tf.strings.reduce_join(parts, 1)
        text, tokens = self._tokenize(rows, untrusted_before, with_spans=True)
        assert tokens.ends is not None
        is_added = take(text.bytes, tokens.starts) >= USER_TOKEN
        last_bytes = tf.where(is_added, tokens.starts, tokens.ends - 1)
        first_parts, last_parts = (
            take(compute_row_ids(character_splits), text.get_alignments(positions))
            for positions in (tokens.starts, last_bytes)
        )
        return Encoding(tokens.ids, tokens.row_splits), first_parts, last_parts

    def _tokenize(
        self,
        rows: tf.Tensor,
        match_special: SpecialTokens,
        rows_are_words: bool = False,
        with_spans: bool = False,
        with_word_ids: bool = False,
        whole_text: bool = False,
    ) -> tuple[Text, Encoding]:
        text = Text.join(rows)
        if with_spans or self._normalizer.needs_alignments:
            text = text.with_alignments()
        text = self._normalizer(text, match_special, rows_are_words)
        if whole_text and self._encode_whole_text:
            return self._encode_whole_text(text, with_spans, with_word_ids)
        return self._word_encoder(text, with_spans, with_word_ids)


def needs_special_tokens(spec: TokenizerSpec) -> bool:
    """Returns whether a special token is also a piece, such as "▁", that text can produce."""
    return any(
        token_id < spec.model.token_count
        and (len(token) == 1 or token.strip(SPACE_SYMBOL).isalnum())
        for token, token_id in spec.vocabulary.special_ids.items()
    )


def _validate_rows(rows: tf.Tensor) -> tf.Tensor:
    """Returns `rows` as valid UTF-8. Fails if they have more than `MAX_BATCH_BYTES` in total."""
    # A length of 2 GiB or more is negative as an int32.
    lengths = tf.bitcast(tf.strings.length(rows), tf.uint32)
    byte_count = tf.reduce_sum(tf.cast(lengths, tf.int64) + _ROW_OVERHEAD_BYTES)
    is_within_limit = byte_count <= MAX_BATCH_BYTES

    def check_and_transcode() -> tf.Tensor:
        checked_rows = assert_condition(
            rows,
            is_within_limit,
            "Received ",
            byte_count,
            f" bytes of text in one call, but the limit is {MAX_BATCH_BYTES} (128 MiB, with "
            f"{_ROW_OVERHEAD_BYTES} added per row). Use smaller batches, or split long documents.",
        )
        return transcode_utf8(checked_rows)

    # One branch for both checks, so that ordinary input runs few ops.
    return run_branch(is_within_limit & is_valid_utf8(rows), lambda: rows, check_and_transcode)
