"""Selects tokens for a masked language model, and replaces them.

It works on the flat list of selectable tokens, so padding costs almost nothing.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_lengths,
    compute_row_splits,
    find_indices,
    is_run_start,
    put,
    select,
    take,
)
from keras_tok.ops.tasks.padding import pad_rows

# A longer word, such as a sentence of Chinese, is masked in parts of this many tokens.
MAX_WORD_TOKENS = 16
_ROUNDING_ERROR = 1e-9  # 0.07 * 100 is slightly more than 7 in floating point.


class MaskedBatch(NamedTuple):
    token_ids: tf.Tensor
    positions: tf.Tensor
    original_ids: tf.Tensor
    weights: tf.Tensor


class TokenRuns(NamedTuple):
    """Runs of tokens that are selected together."""

    starts: tf.Tensor  # Indices into the flattened batch.
    lengths: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Masker:
    """Masks a batch, as a pure function of its ids and a seed."""

    mask_id: int
    is_ordinary: np.ndarray  # Indexed by id. Only these are selected, or used as replacements.
    selection_rate: float
    selection_length: int | None
    mask_rate: float
    random_rate: float

    def __call__(
        self,
        ids: tf.Tensor,
        padding_mask: tf.Tensor,
        continues_word: tf.Tensor | None,
        seed: tf.Tensor,
    ) -> MaskedBatch:
        """Masks: [[101, 7, 8, 102]] -> ids [[101, 7, 103, 102]], positions [[2]], labels [[8]]"""
        seeds = tf.unstack(tf.random.split(seed, 4))
        width = tf.shape(ids)[1] if ids.shape[1] is None else ids.shape[1]
        row_boundaries = tf.range(tf.shape(ids)[0] + 1) * width
        capacity = self._compute_capacity(width, whole_word=continues_word is not None)

        flat_ids = tf.reshape(ids, [-1])
        indices = find_indices(tf.reshape(padding_mask, [-1]))
        indices = select(indices, take(self.is_ordinary, take(flat_ids, indices)))
        if continues_word is None:
            words = TokenRuns(indices, tf.ones_like(indices))
        else:
            words = _group_words(indices, continues_word, tf.minimum(capacity, MAX_WORD_TOKENS))
        selected = self._select_words(
            words, tf.searchsorted(words.starts, row_boundaries), capacity, seeds[:2]
        )
        indices, _ = build_ranges(selected.starts, selected.starts + selected.lengths)

        original_ids, row_splits = take(flat_ids, indices), tf.searchsorted(indices, row_boundaries)
        masked_ids = put(flat_ids, indices, self._replace_ids(original_ids, seeds[2:]))
        return MaskedBatch(
            tf.ensure_shape(tf.reshape(masked_ids, tf.shape(ids)), ids.shape),
            pad_rows(indices % tf.maximum(width, 1), row_splits, capacity, 0),
            pad_rows(original_ids, row_splits, capacity, 0),
            pad_rows(tf.ones_like(indices, tf.float32), row_splits, capacity, 0),
        )

    def _compute_capacity(self, width: int | tf.Tensor, whole_word: bool) -> int | tf.Tensor:
        """Returns the width of `positions`. By default it is the maximum that can be selected."""
        if self.selection_length is not None:
            return self.selection_length
        word_margin = MAX_WORD_TOKENS - 1 if whole_word else 0
        if isinstance(width, int):
            count = math.ceil(self.selection_rate * width - _ROUNDING_ERROR)
            return min(count + word_margin, width)
        max_count = tf.math.ceil(tf.cast(width, tf.float64) * self.selection_rate - _ROUNDING_ERROR)
        return tf.minimum(tf.cast(max_count, tf.int32) + word_margin, width)

    def _select_words(
        self,
        words: TokenRuns,
        row_splits: tf.Tensor,
        capacity: int | tf.Tensor,
        seeds: list[tf.Tensor],
    ) -> TokenRuns:
        """Shuffles each row's words, and selects them until `selection_rate` is reached.

        The word that crosses the target count is selected with the probability that keeps the mean
        equal to the rate. The first word is always selected.
        """
        token_splits = take(compute_row_splits(words.lengths), row_splits)
        target_counts = (
            self.selection_rate * tf.cast(compute_row_lengths(token_splits), tf.float32)[:, None]
        )
        max_count = tf.cast(tf.math.ceil(tf.maximum(tf.reduce_max(target_counts), 0)), tf.int32)
        shuffled, is_valid = _shuffle_rows(row_splits, max_count, seeds[0])

        lengths = take(tf.pad(words.lengths, [[0, 1]]), shuffled)
        preceding_counts = tf.cumsum(lengths, 1, exclusive=True)
        uniform = tf.random.stateless_uniform(tf.shape(target_counts), seeds[1])
        thresholds = tf.cast(preceding_counts, tf.float32) + uniform * tf.cast(lengths, tf.float32)
        is_below_target = (thresholds < target_counts) | tf.equal(preceding_counts, 0)
        is_selected = is_valid & is_below_target & (preceding_counts + lengths <= capacity)

        # Building a mask and reading its indices orders the words faster than a sort.
        selected = find_indices(
            build_mask(tf.gather_nd(shuffled, tf.where(is_selected)), row_splits[-1])
        )
        return TokenRuns(take(words.starts, selected), take(words.lengths, selected))

    def _replace_ids(self, original_ids: tf.Tensor, seeds: list[tf.Tensor]) -> tf.Tensor:
        """Replaces selected ids: [7, 8, 9] -> for example [mask, 8, a random token]"""
        shape = tf.shape(original_ids)
        replacements = np.flatnonzero(self.is_ordinary).astype("int32")
        uniform = tf.random.stateless_uniform(shape, seeds[0])
        random_indices = tf.random.stateless_uniform(
            shape, seeds[1], 0, len(replacements), tf.int32
        )
        is_random = uniform < self.mask_rate + self.random_rate
        unmasked = tf.where(is_random, take(replacements, random_indices), original_ids)
        return tf.where(uniform < self.mask_rate, self.mask_id, unmasked)


def _shuffle_rows(
    row_splits: tf.Tensor, count: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns up to `count` of each row's indices in random order, and a mask of the valid ones.

    [0, 3, 4], 2 -> for example [[2, 0], [3, 4]], [[T, T], [T, F]]
    """
    max_length = tf.maximum(tf.reduce_max(compute_row_lengths(row_splits)), 0)
    keys = tf.random.stateless_uniform(row_splits[-1:], seed, 1, tf.int32.max, tf.int32)
    keys, columns = tf.math.top_k(
        pad_rows(keys, row_splits, max_length, 0), tf.minimum(count, max_length)
    )
    return tf.minimum(row_splits[:-1, None] + columns, row_splits[-1]), keys > 0


def _group_words(indices: tf.Tensor, continues_word: tf.Tensor, max_length: tf.Tensor) -> TokenRuns:
    """Groups the tokens at `indices` into words of at most `max_length` tokens.

    Indices [1, 2, 3, 5], all continuations, maximum length 2 -> starts [1, 3, 5], lengths [2, 1, 1]
    """
    width = tf.maximum(tf.shape(continues_word)[1], 1)
    is_adjacent = ~is_run_start(indices - tf.range(tf.size(indices))) & (indices % width > 0)
    word_starts = find_indices(~(take(tf.reshape(continues_word, [-1]), indices) & is_adjacent))
    end = tf.shape(indices)
    word_starts, _ = build_ranges(
        word_starts, tf.concat([word_starts, end], 0)[1:], tf.maximum(max_length, 1)
    )
    return TokenRuns(
        take(indices, word_starts), compute_row_lengths(tf.concat([word_starts, end], 0))
    )
