"""Replaces random spans of tokens with sentinels, and builds targets from the spans."""

import bisect
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_ids,
    compute_row_lengths,
    compute_row_splits,
    find_indices,
    interleave,
    repeat,
    take,
)
from keras_tok.ops.core.encoding import Encoding


@dataclasses.dataclass(frozen=True)
class SpanCorrupter:
    """A pure function of the ids and a seed. Stochastic rounding keeps the counts' means."""

    sentinels: Sequence[int]
    density: float
    mean_length: float

    def compute_max_text_length(self, source_budget: int, target_budget: int) -> int:
        """Returns the maximum length whose source, target and sentinels fit with any rounding."""

        def is_too_long(length: int) -> bool:
            noise = length * self.density
            min_noise, max_noise = max(math.floor(noise), 1), max(math.ceil(noise), 1)
            span_counts = [math.ceil(count / self.mean_length) for count in (min_noise, max_noise)]
            return (
                length - min_noise + span_counts[0] > source_budget
                or max_noise + span_counts[1] > target_budget
                or span_counts[1] > len(self.sentinels)
            )

        lengths = range(source_budget + target_budget + 1)
        return bisect.bisect_left(lengths, True, key=is_too_long) - 1

    def __call__(self, rows: Encoding, seed: tf.Tensor) -> Encoding:
        """Returns all sources, then all targets: [7, 8, 9] -> for example [7, s0, 9], [s0, 8]"""
        is_noise, starts_span = self._sample_spans(
            rows.row_splits, tf.unstack(tf.random.split(seed, 4))
        )
        spans_before = compute_row_splits(tf.cast(starts_span, tf.int32))
        span_indices = spans_before[:-1] - repeat(
            take(spans_before, rows.row_splits[:-1]), rows.row_splits
        )
        sentinels = take(tf.constant([*self.sentinels, 0]), span_indices)
        # Each token is preceded by a sentinel. The source and the target each select from those.
        candidates = interleave(sentinels, rows.ids)
        source, target = (
            find_indices(interleave(starts_span, mask)) for mask in (~is_noise, is_noise)
        )
        source_splits, target_splits = (
            tf.searchsorted(each, 2 * rows.row_splits) for each in (source, target)
        )
        return Encoding(
            take(candidates, tf.concat([source, target], 0)),
            tf.concat([source_splits[:-1], target_splits + tf.size(source)], 0),
        )

    def _sample_spans(
        self, row_splits: tf.Tensor, seeds: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns masks of the tokens in a span and of span starts. A kept token precedes each.

        Splits [0, 4] -> for example [F, T, T, F] and [F, T, F, F]
        """
        row_lengths = compute_row_lengths(row_splits)
        noise_counts = tf.minimum(
            _round_stochastically(row_lengths, self.density, seeds[0]),
            tf.maximum(row_lengths - 1, 0),
        )
        kept_counts = row_lengths - noise_counts
        span_counts = tf.minimum(
            _round_stochastically(noise_counts, 1 / self.mean_length, seeds[1]),
            tf.minimum(noise_counts, kept_counts),
        )
        # Partition the noise tokens into spans, and insert each span after a random kept token.
        noise_splits = compute_row_splits(noise_counts)
        is_first = build_mask(noise_splits, noise_splits[-1] + 1)[:-1]
        noise_starts = find_indices(
            _sample_mask(noise_splits, span_counts, seeds[2], is_required=is_first)
        )
        lengths = compute_row_lengths(tf.concat([noise_starts, noise_splits[-1:]], 0))
        precedes_span = _sample_mask(compute_row_splits(kept_counts), span_counts, seeds[3])
        starts = find_indices(precedes_span) + 1 + noise_starts
        noise_indices, _ = build_ranges(starts, starts + lengths)
        return build_mask(noise_indices, row_splits[-1]), build_mask(starts, row_splits[-1])


def _round_stochastically(counts: tf.Tensor, factor: float, seed: tf.Tensor) -> tf.Tensor:
    """Rounds `counts * factor` stochastically, to at least 1: [5], 0.5 -> [2] or [3]"""
    uniform = tf.random.stateless_uniform(tf.shape(counts), seed, dtype=tf.float64)
    return tf.maximum(tf.cast(tf.cast(counts, tf.float64) * factor + uniform, tf.int32), 1)


def _sample_mask(
    row_splits: tf.Tensor, counts: tf.Tensor, seed: tf.Tensor, is_required: Any = False
) -> tf.Tensor:
    """Returns a mask of `counts` random elements of each row, which include those of `is_required`.

    Splits [0, 3], counts [2], is_required [T, F, F] -> [T, T, F] or [T, F, T]
    """
    keys = tf.random.stateless_uniform(row_splits[-1:], seed, 0.25, 0.75, tf.float64)
    order = tf.argsort(
        tf.cast(compute_row_ids(row_splits), tf.float64) + tf.where(is_required, 0 * keys, keys)
    )
    return build_mask(
        take(order, build_ranges(row_splits[:-1], row_splits[:-1] + counts)[0]), row_splits[-1]
    )
