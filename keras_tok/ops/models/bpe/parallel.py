"""Runs BPE on all words in parallel, applying several merges per word in each iteration.

BPE merges the lowest-ranked pair first. A pair (x, y) can be merged out of order, with the same
result, if no earlier merge can consume x from the left or y from the right. With w on its left, x
can be consumed by the merge (w, x), or by a merge (…w, x) after w has been extended leftward. The
lowest rank of these conflicts is precomputed for every pair, so checking adjacent pairs suffices.
"""

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import find_indices, select, shift_left, shift_right
from keras_tok.ops.core.control_flow import run_loop
from keras_tok.ops.core.resources import build_lookup_table

# Products are numbered in order of rank, so a symbol also serves as a rank.
_FIELD_BITS = 21
_NO_MERGE = 2**_FIELD_BITS - 1
_KERNEL_ONLY = 0  # The product stored for a merge that only the kernel may apply.
# An iteration is profitable if its merge count exceeds a fixed cost for its ops, plus one for
# every `_SYMBOLS_PER_MERGE` symbols.
_ITERATION_COST, _SYMBOLS_PER_MERGE = 5, 300


class ParallelMerger(tf.Module):
    """Applies the merges that join `lefts[i]` and `rights[i]` into symbol `first_product + i`."""

    def __init__(
        self, lefts: np.ndarray, rights: np.ndarray, ranks: np.ndarray, first_product: int
    ) -> None:
        super().__init__()
        products = np.arange(len(ranks)) + first_product
        # Tied merges share the lowest symbol among them as their rank.
        symbol_ranks = np.searchsorted(ranks, ranks) + first_product
        # Out-of-order merging is unsafe for tied merges, and for an operand that is produced at a
        # later rank than the merge that consumes it.
        is_parallelizable = np.ones(len(products) + first_product, bool)
        is_parallelizable[products[np.bincount(symbol_ranks)[symbol_ranks] > 1]] = False
        for parts in (lefts, rights):
            is_parallelizable[parts[parts > products]] = False

        # The pair (w, x) conflicts with each merge (a, x) where a ends in w; likewise on the right.
        ends, end_merges = _list_spines(lefts, rights, first_product)
        starts, start_merges = _list_spines(rights, lefts, first_product)
        left_keys = _compute_pair_key(ends, rights[end_merges])
        right_keys = _compute_pair_key(lefts[start_merges], starts)
        keys, key_indices = np.unique(np.concatenate([left_keys, right_keys]), return_inverse=True)
        fields = np.full((3, len(keys)), _NO_MERGE)
        fields[0, key_indices[: len(products)]] = np.where(
            is_parallelizable[products], products, _KERNEL_ONLY
        )
        np.minimum.at(fields[1], key_indices[: len(left_keys)], symbol_ranks[end_merges])
        np.minimum.at(fields[2], key_indices[len(left_keys) :], symbol_ranks[start_merges])
        packed = fields[0] | fields[1] << _FIELD_BITS | fields[2] << 2 * _FIELD_BITS
        self._pairs = build_lookup_table(keys, packed, default=2 ** (3 * _FIELD_BITS) - 1)

    def __call__(self, symbols: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Merges while it is profitable. Returns the symbols and the indices of pending pairs."""

        def is_profitable(symbols: tf.Tensor, _: tf.Tensor, is_safe: tf.Tensor) -> tf.Tensor:
            cost = _ITERATION_COST + tf.size(symbols) // _SYMBOLS_PER_MERGE
            return tf.reduce_sum(tf.cast(is_safe, tf.int32)) > cost

        def apply_merges(
            symbols: tf.Tensor, products: tf.Tensor, is_safe: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            merged = select(tf.where(is_safe, products, symbols), ~shift_right(is_safe))
            return merged, *_find_safe_merges(self._look_up_pairs(merged))

        symbols, products, _ = run_loop(
            is_profitable, apply_merges, (symbols, *_find_safe_merges(self._look_up_pairs(symbols)))
        )
        return symbols, find_indices(products < _NO_MERGE)

    def _look_up_pairs(self, symbols: tf.Tensor) -> tf.Tensor:
        """Returns the packed product and conflict ranks of each symbol paired with the next."""
        symbols_int64 = tf.cast(symbols, tf.int64)
        return self._pairs.lookup(_compute_pair_key(symbols_int64, shift_left(symbols_int64)))


def _find_safe_merges(packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the product of each adjacent pair, and whether it can be merged now."""
    products, left_rank, right_rank = (_extract_field(packed, index) for index in range(3))
    # A neighbor that must first be extended cannot consume a symbol before its own first merge.
    left_rank = tf.maximum(left_rank, tf.minimum(products, shift_right(left_rank)))
    right_rank = tf.maximum(right_rank, tf.minimum(products, shift_left(right_rank)))
    first_conflict_rank = tf.minimum(shift_right(left_rank), shift_left(right_rank))
    return products, (products < first_conflict_rank) & (products > _KERNEL_ONLY)


def _compute_pair_key(
    left: np.ndarray | tf.Tensor, right: np.ndarray | tf.Tensor
) -> np.ndarray | tf.Tensor:
    return left * 2**_FIELD_BITS + right


def _extract_field(packed: tf.Tensor, index: int) -> tf.Tensor:
    shifted = tf.bitwise.right_shift(packed, index * _FIELD_BITS) if index else packed
    return tf.bitwise.bitwise_and(tf.cast(shifted, tf.int32), _NO_MERGE)


def _list_spines(
    parts: np.ndarray, inner_parts: np.ndarray, first_product: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lists each merge's operand in `parts` and, recursively, its descendants in `inner_parts`.

    Also returns the index of the merge to which each listed symbol belongs.
    """
    levels = [(parts, np.arange(len(parts)))]
    while (is_merged := levels[-1][0] >= first_product).any():
        symbols, merges = levels[-1]
        levels.append((inner_parts[symbols[is_merged] - first_product], merges[is_merged]))
    symbols, merges = map(np.concatenate, zip(*levels, strict=True))
    return symbols, merges
