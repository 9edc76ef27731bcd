"""Decodes token ids to text."""

import itertools

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_lengths,
    compute_row_splits,
    convert_bytes_to_strings,
    find_indices,
    is_run_start,
    put,
    select,
    take,
    take_rows,
)
from keras_tok.ops.core.control_flow import assert_condition, run_branch
from keras_tok.ops.core.text import replace_invalid_utf8
from keras_tok.ops.token_texts import TokenTexts, apply_to_rows
from keras_tok.spec import TokenizerSpec
from keras_tok.spec.decoders import ByteFallback, ByteLevelDecoder

_MAX_BYTES = 2**31 - 2**8
_SMALL_BATCH_DIVISOR = 16  # A batch of fewer than `vocabulary_size` / 16 tokens is small.


class Detokenizer:
    """Decodes ids with a precomputed table of token texts.

    A token's text depends on whether it is first in its row and, for some decoders, on whether it
    is last. Each token therefore has 2 or 4 variants. Variant v of token i is
    `entries[v * vocabulary_size + i]`.
    """

    def __init__(self, spec: TokenizerSpec) -> None:
        vocabulary = spec.vocabulary
        self.vocabulary_size = len(vocabulary.tokens)
        self.token_texts = token_texts = TokenTexts(spec)
        variants = itertools.product(
            [False, True] if token_texts.varies_at_end else [False], [False, True]
        )
        self.entries = [
            text
            for is_last, is_first in variants
            for text in token_texts.compute_texts(is_first, is_last)
        ]
        self._ends_in_space = None
        if token_texts.mask_id is not None:
            ends_in_space = [text[-1:].isspace() for text in self.entries[: self.vocabulary_size]]
            self._ends_in_space = tf.constant(ends_in_space) if any(ends_in_space) else None
        lengths = np.fromiter(map(len, self.entries), np.int32)
        self._bytes = tf.constant(np.frombuffer(b"".join(self.entries), np.uint8))
        self._byte_splits = compute_row_splits(tf.constant(lengths))
        self._max_unchecked_entries = _MAX_BYTES // int(lengths.max(initial=1))
        self._splits_characters = not {ByteLevelDecoder(), ByteFallback()}.isdisjoint(spec.decoders)
        self.exists = exists = [bool(token) or not spec.keeps_spaces for token in vocabulary.tokens]
        self._has_unused_ids, self._exists = not all(exists), tf.constant([*exists, False])

    def __call__(
        self,
        ids: tf.Tensor,
        row_splits: tf.Tensor,
        *,
        skipped_ids: tuple[int, ...],
        skip_invalid: bool,
    ) -> tf.Tensor:
        """Decodes each row: ids [64, 65, 66], row_splits [0, 2, 3] -> ["ab", "c"]"""
        ids, row_splits = self._filter_ids(ids, row_splits, skipped_ids, skip_invalid)
        if self.token_texts.drops_repeats:
            kept_indices = find_indices(
                is_run_start(ids) | build_mask(row_splits, tf.size(ids) + 1)[:-1]
            )
            ids, row_splits = take(ids, kept_indices), tf.searchsorted(kept_indices, row_splits)
        text_bytes, token_splits = self._gather_bytes(self._compute_entry_indices(ids, row_splits))
        rows = convert_bytes_to_strings(text_bytes, take(token_splits, row_splits))
        rows = replace_invalid_utf8(rows) if self._splits_characters else rows
        for step in self.token_texts.row_steps:
            rows = apply_to_rows(step, rows)
        return rows

    def _compute_entry_indices(self, ids: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
        has_tokens = compute_row_lengths(row_splits) > 0
        first_tokens = select(row_splits, has_tokens)
        if self._ends_in_space is not None:
            # A mask token after a space uses its first-in-row variant, which adds no space.
            before_masks = find_indices(tf.equal(ids[1:], self.token_texts.mask_id))
            ends_in_space = take(self._ends_in_space, take(ids, before_masks))
            first_tokens = tf.concat([first_tokens, select(before_masks, ends_in_space) + 1], 0)
        entry_indices = put(ids, first_tokens, take(ids, first_tokens) + self.vocabulary_size)
        if not self.token_texts.varies_at_end:
            return entry_indices
        last_tokens = select(row_splits[1:], has_tokens) - 1
        return put(
            entry_indices, last_tokens, take(entry_indices, last_tokens) + 2 * self.vocabulary_size
        )

    def _gather_bytes(self, entry_indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the concatenated bytes of the entries, and their row splits.

        `take_rows` is faster per entry than `build_ranges`, but first validates the whole table.
        """

        def gather_small_batch() -> tuple[tf.Tensor, tf.Tensor]:
            starts = take(self._byte_splits, entry_indices)
            ends = take(self._byte_splits, entry_indices + 1)
            byte_indices, row_splits = build_ranges(starts, ends)
            return take(self._bytes, byte_indices), row_splits

        def gather_large_batch() -> tuple[tf.Tensor, tf.Tensor]:
            may_overflow = tf.size(entry_indices) > self._max_unchecked_entries
            checked_indices = run_branch(
                may_overflow, lambda: self._assert_output_size(entry_indices), lambda: entry_indices
            )
            return take_rows(self._bytes, self._byte_splits, checked_indices)

        threshold = min(self.vocabulary_size // _SMALL_BATCH_DIVISOR, self._max_unchecked_entries)
        return run_branch(
            tf.size(entry_indices) < threshold, gather_small_batch, gather_large_batch
        )

    def _filter_ids(
        self,
        input_ids: tf.Tensor,
        row_splits: tf.Tensor,
        skipped_ids: tuple[int, ...],
        skip_invalid: bool,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Validates `input_ids`, and returns the ids to decode, as int32, with their row splits."""
        # As an unsigned integer, a negative id also exceeds `vocabulary_size`.
        signed, unsigned = (
            (tf.int32, tf.uint32) if input_ids.dtype.size <= 4 else (tf.int64, tf.uint64)
        )
        ids = tf.cast(
            tf.minimum(tf.bitcast(tf.cast(input_ids, signed), unsigned), self.vocabulary_size),
            tf.int32,
        )
        is_kept = take(self._exists, ids) if self._has_unused_ids else ids < self.vocabulary_size
        if not skip_invalid:
            ids = self._assert_valid_ids(ids, select(input_ids, ~is_kept))
        if skipped_ids:
            is_kept &= ~take(build_mask(tf.constant(skipped_ids), self.vocabulary_size + 1), ids)
        if not (skipped_ids or skip_invalid):
            return ids, row_splits
        kept_indices = find_indices(is_kept)
        return take(ids, kept_indices), tf.searchsorted(kept_indices, row_splits)

    def _assert_valid_ids(self, ids: tf.Tensor, invalid_ids: tf.Tensor) -> tf.Tensor:
        return assert_condition(
            ids,
            tf.equal(tf.size(invalid_ids), 0),
            "Received the id ",
            tf.pad(invalid_ids, [[0, 1]])[0],
            f", which is not in the vocabulary of size {self.vocabulary_size}. To drop invalid "
            "ids, pass `skip_invalid_ids=True`.",
        )

    def _assert_output_size(self, entry_indices: tf.Tensor) -> tf.Tensor:
        byte_count = tf.reduce_sum(
            tf.cast(take(compute_row_lengths(self._byte_splits), entry_indices), tf.int64)
        )
        return assert_condition(
            entry_indices,
            byte_count < _MAX_BYTES,
            "The ids decode to ",
            byte_count,
            " bytes, but one call cannot return over 2 GiB. Use smaller batches.",
        )
