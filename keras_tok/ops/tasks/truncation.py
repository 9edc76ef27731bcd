"""Shortens examples and prompts to a sequence length, keeping their target and their structure."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_ranges,
    compute_row_ids,
    compute_row_lengths,
    compute_row_splits,
    find_indices,
    is_run_start,
    repeat,
    scatter,
    select,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition, run_branch

NO_EXCHANGE = 0


class TokenType(enum.IntEnum):
    MARKER = 0  # The start token, or the markup of a turn. It is removed only with its exchange.
    CONTENT = 1
    SYSTEM = 2  # A system message. It is shortened last.


class Examples(NamedTuple):
    """The tokens of a batch of examples, concatenated."""

    ids: tf.Tensor
    row_splits: tf.Tensor
    weights: tf.Tensor  # The weight of predicting each token.
    token_types: tf.Tensor
    exchanges: tf.Tensor  # Ascending in each example, apart from `NO_EXCHANGE`.

    def gather(self, indices: tf.Tensor, row_splits: tf.Tensor) -> "Examples":
        """Returns the tokens at `indices` as new rows: ids [7, 8, 9], [2, 0], [0, 2] -> [[9, 7]]"""
        ids, _, *attributes = self
        return Examples(take(ids, indices), row_splits, *(take(x, indices) for x in attributes))

    def filter(self, is_kept: tf.Tensor) -> "Examples":
        """Removes tokens: ids [[7, 8], [9]], [T, F, T] -> [[7], [9]]"""
        indices = find_indices(is_kept)
        return self.gather(indices, tf.searchsorted(indices, self.row_splits))

    def take_rows(self, rows: tf.Tensor) -> "Examples":
        """Gathers examples: ids [[7, 8], [9]], rows [1, 0] -> [[9], [7, 8]]"""
        starts, ends = (take(self.row_splits, each) for each in (rows, rows + 1))
        return self.gather(*build_ranges(starts, ends))

    def concatenate(self, other: "Examples") -> "Examples":
        """Appends the examples of `other`: ids [[7]] and [[8, 9]] -> [[7], [8, 9]]"""
        other = other._replace(row_splits=other.row_splits[1:] + self.row_splits[-1])
        return Examples(*(tf.concat(pair, 0) for pair in zip(self, other, strict=True)))


def compute_max_prompt_length(sequence_length: int) -> int:
    """Returns the length to which a prompt is shortened, leaving a quarter of the row: 10 -> 7"""
    return 3 * sequence_length // 4


def truncate_prompts(prompts: Examples, sequence_length: int) -> Examples:
    """Shortens each prompt that leaves no position for the reply."""
    lengths = compute_row_lengths(prompts.row_splits)
    is_too_long = lengths >= sequence_length

    def truncate() -> Examples:
        excess = tf.where(is_too_long, lengths - compute_max_prompt_length(sequence_length), 0)
        context = _Context(prompts, prompts.row_splits[1:])
        marker_counts = context.count_markers()
        minimum_lengths = tf.minimum((4 * marker_counts + 2) // 3, lengths + 1)
        excess = _check_sequence_length(excess, minimum_lengths, sequence_length, "a reply")
        return prompts.filter(~context.select_removed(excess))

    return run_branch(tf.reduce_any(is_too_long), truncate, lambda: prompts)


def truncate_examples(
    examples: Examples, has_completion: tf.Tensor | bool, sequence_length: int, side: str
) -> Examples:
    """Removes context, so that each target keeps all of its tokens or at least half of the row.

    The target is the completion if there is one. Otherwise it is the first trained turn, or with
    `side="left"` the last. Examples may still be longer than a row.

    Ids [S, 1, 2, 3, 4, 8, 9] with the target [8, 9], length 4 -> [S, 3, 4, 8, 9]
    """
    # The label of a row's last position is the token after the row.
    capacity = sequence_length + (side == "right")
    starts, lengths = examples.row_splits[:-1], compute_row_lengths(examples.row_splits)
    target_starts, target_ends = _find_targets(examples, has_completion, side)
    target_lengths = target_ends - target_starts
    needs_truncation = (target_lengths > 0) & (lengths > capacity)
    reserved = tf.minimum(target_lengths, (sequence_length + 1) // 2)
    context_ends = target_starts if side == "right" else target_ends - reserved
    excess = tf.where(needs_truncation, context_ends - starts + reserved - capacity, 0)

    def truncate() -> Examples:
        context = _Context(examples, context_ends, target_starts)
        # With `m` markers, this is the minimum length at which `m + reserved <= capacity`.
        marker_counts = context.count_markers() - (capacity - sequence_length)
        minimum_lengths = tf.minimum(marker_counts + target_lengths, 2 * marker_counts)
        minimum_lengths = tf.where(excess > 0, minimum_lengths, 0)
        is_removed = context.select_removed(
            _check_sequence_length(excess, minimum_lengths, sequence_length, "its target")
        )
        if side == "left":  # What follows the target must not push it out of the row.
            kept_before = _count_before(tf.cast(~is_removed, tf.int32), examples.row_splits)
            is_removed |= (kept_before >= capacity) & context.broadcast(needs_truncation)
        return examples.filter(~is_removed)

    is_needed = tf.reduce_any(excess > 0 if side == "right" else needs_truncation)
    return run_branch(is_needed, truncate, lambda: examples)


def _find_targets(
    examples: Examples, has_completion: tf.Tensor | bool, side: str
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each target's start and end: weights [[0, 1, 1, 0, 1]] -> [1], [3] or [4], [5]"""
    starts, ends = examples.row_splits[:-1], examples.row_splits[1:]
    trained, untrained = (
        tf.concat([[-1], find_indices(mask), examples.row_splits[-1:]], 0)
        for mask in (examples.weights > 0, examples.weights <= 0)
    )

    def find_next(candidates: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.minimum(take(candidates, tf.searchsorted(candidates, positions)), ends)

    def find_previous_end(candidates: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.maximum(take(candidates, tf.searchsorted(candidates, positions) - 1) + 1, starts)

    first, last_end = find_next(trained, starts), find_previous_end(trained, ends)
    first = tf.minimum(first, last_end)
    if side == "right":
        return first, tf.where(has_completion, last_end, find_next(untrained, first))
    return tf.where(has_completion, first, find_previous_end(untrained, last_end)), last_end


class _Context:
    """The tokens of each example before `ends`, from which truncation removes some.

    Those from `target_starts` on belong to the target.
    """

    def __init__(
        self, examples: Examples, ends: tf.Tensor, target_starts: tf.Tensor | None = None
    ) -> None:
        self._splits, self._rows = examples.row_splits, compute_row_ids(examples.row_splits)
        self._row_count, self._exchanges = tf.size(ends), examples.exchanges
        indices = tf.range(tf.size(examples.ids))
        target_starts = ends if target_starts is None else target_starts
        is_context = indices < self.broadcast(target_starts)
        self._is_target = ~is_context & (indices < self.broadcast(ends))
        # The exchange that holds the target, or that ends the prompt, stays.
        is_reached = indices <= self.broadcast(target_starts)
        current_exchanges = self._reduce_max(tf.where(is_reached, self._exchanges, NO_EXCHANGE))
        self._is_old = (
            is_context
            & (self._exchanges > NO_EXCHANGE)
            & (self._exchanges < self.broadcast(current_exchanges))
        )
        self._is_marker, self._is_content, self._is_system = (
            is_context & ~self._is_old & tf.equal(examples.token_types, token_type)
            for token_type in TokenType
        )

    def broadcast(self, row_values: tf.Tensor) -> tf.Tensor:
        return take(row_values, self._rows)

    def count_markers(self) -> tf.Tensor:
        """Returns how many tokens must stay. Predicting a token requires at least one before it."""
        return tf.maximum(self._count(self._is_marker), 1)

    def select_removed(self, excess: tf.Tensor) -> tf.Tensor:
        """Returns a mask of at least `excess` tokens of each example."""
        ranks = _count_before(tf.cast(self._is_old, tf.int32), self._splits)
        is_needed = self._is_old & (ranks < self.broadcast(excess))
        last_removed = self._reduce_max(tf.where(is_needed, self._exchanges, NO_EXCHANGE))
        is_removed = self._is_old & (self._exchanges <= self.broadcast(last_removed))
        tiers: Sequence[tuple[tf.Tensor, str]] = (
            (self._is_content, "left"),
            (self._is_target, "left"),
            (self._is_system, "right"),
        )
        for is_candidate, side in tiers:
            is_removed |= self._shorten_runs(is_candidate, excess - self._count(is_removed), side)
        return is_removed

    def _shorten_runs(self, is_candidate: tf.Tensor, excess: tf.Tensor, side: str) -> tf.Tensor:
        """Selects up to `excess` candidates, from that side of the longest runs.

        [T, T, T, T, F, T, T], excess 3, "left" -> [T, T, F, F, F, T, F]
        """

        def select_tokens() -> tf.Tensor:
            indices = find_indices(is_candidate)
            rows = take(self._rows, indices)
            # Both terms ascend, so their sum changes after a gap and at a new row.
            run_starts = find_indices(is_run_start(indices - tf.range(tf.size(indices)) + rows))
            run_splits = tf.concat([run_starts, [tf.size(indices)]], 0)
            budgets = tf.maximum(self._count(is_candidate) - tf.maximum(excess, 0), 0)
            lengths = compute_row_lengths(run_splits)
            kept_lengths = _distribute_budgets(lengths, take(rows, run_starts), budgets)
            first_offsets = kept_lengths - lengths if side == "left" else tf.zeros_like(lengths)
            offsets, _ = build_ranges(first_offsets, first_offsets + lengths)
            is_removed = (offsets < 0) | (offsets >= repeat(kept_lengths, run_splits))
            return scatter(is_removed, indices, tf.size(is_candidate), False)

        is_needed = tf.reduce_any(is_candidate & self.broadcast(excess > 0))
        return run_branch(is_needed, select_tokens, lambda: tf.zeros_like(is_candidate))

    def _count(self, mask: tf.Tensor) -> tf.Tensor:
        return compute_row_lengths(take(compute_row_splits(tf.cast(mask, tf.int32)), self._splits))

    def _reduce_max(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_max(values, self._rows, self._row_count)


def _count_before(values: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """Returns the exclusive cumulative sum in each row: [1, 2, 3], [0, 2, 3] -> [0, 1, 0]"""
    totals = compute_row_splits(values)
    return totals[:-1] - repeat(take(totals, row_splits[:-1]), row_splits)


def _distribute_budgets(lengths: tf.Tensor, rows: tf.Tensor, budgets: tf.Tensor) -> tf.Tensor:
    """Caps the lengths in each row at one level, so that their sum is the row's budget.

    Lengths [9, 2, 8] in one row, budget 9 -> [4, 2, 3]
    """
    row_count = tf.size(budgets)
    row_splits = tf.searchsorted(rows, tf.range(row_count + 1))
    keys = tf.bitwise.left_shift(tf.cast(rows, tf.int64), 32) + tf.cast(lengths, tf.int64)
    ascending = take(lengths, tf.argsort(keys))
    # If the shorter runs stay whole, the others share the rest. The highest such level fits.
    remaining_budgets = take(budgets, rows) - _count_before(ascending, row_splits)
    levels = remaining_budgets // (take(row_splits[1:], rows) - tf.range(tf.size(rows)))
    capped = tf.minimum(lengths, take(tf.math.unsorted_segment_max(levels, rows, row_count), rows))
    remainders = budgets - tf.math.unsorted_segment_sum(capped, rows, row_count)
    is_capped = tf.cast(capped < lengths, tf.int32)
    gets_remainder = _count_before(is_capped, row_splits) < take(remainders, rows)
    return capped + is_capped * tf.cast(gets_remainder, tf.int32)


def _check_sequence_length(
    values: tf.Tensor, minimum_lengths: tf.Tensor, sequence_length: int, purpose: str
) -> tf.Tensor:
    is_too_short = minimum_lengths > sequence_length
    return assert_condition(
        values,
        ~tf.reduce_any(is_too_short),
        f"Received sequence_length={sequence_length}, but example ",
        tf.reduce_sum(select(tf.range(tf.size(is_too_short)), is_too_short)[:1]),
        f" of the batch needs more for its start token, the markers of its turns and {purpose}. "
        "The minimum sequence_length for this batch is ",
        tf.reduce_max(minimum_lengths),
        ".",
    )
