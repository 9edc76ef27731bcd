"""Splits long contexts into windows, and converts answers between spans and token positions."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.core.arrays import build_ranges, compute_row_ids, find_indices, take
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.padding import Selection

_MAX_WINDOW_TOKENS = 2**30  # Positions are int32, and special tokens need some too.


def build_windows(
    questions: Selection, contexts: Selection, token_budget: int | None, stride: int
) -> tuple[tf.Tensor, Selection, Selection]:
    """Returns each window's example index, question and range of the context.

    Consecutive ranges share `stride` tokens.

    A context of 5 tokens, 3 in a window, stride 1 -> tokens 0 to 2, and 2 to 4
    """
    window_lengths = contexts.counts if token_budget is None else token_budget - questions.counts
    fits = (contexts.counts <= window_lengths) | (window_lengths > stride)
    steps = assert_condition(
        tf.maximum(window_lengths - stride, 1),
        tf.reduce_all(fits),
        "A question of ",
        tf.reduce_max(questions.counts * tf.cast(~fits, tf.int32)),
        f" tokens leaves too few of the {token_budget} tokens for the context: a window must be "
        f"longer than stride={stride}. Increase `sequence_length`, reduce `stride`, or set "
        "`max_question_length`.",
    )
    limits = tf.maximum(contexts.counts - window_lengths, 0) + steps
    window_count = tf.reduce_sum(tf.cast((limits + steps - 1) // steps, tf.int64))
    limits = assert_condition(
        limits,
        window_count * (token_budget or 1) < _MAX_WINDOW_TOKENS,
        *("These contexts give ", window_count, f" windows of {token_budget} tokens, but the "),
        f"limit of one call is {_MAX_WINDOW_TOKENS} tokens. Use smaller batches, or lower "
        "`stride`.",
    )
    window_starts, row_splits = build_ranges(0, limits, steps)
    examples = compute_row_ids(row_splits)
    windows = (
        contexts.take_rows(examples).skip(window_starts).keep_first(take(window_lengths, examples))
    )
    return examples, questions.take_rows(examples), windows


def find_answer_tokens(
    encoding: Encoding, contexts: Selection, starts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the first and last token that overlap each span. If none does, first > last.

    Offsets (0, 3) (4, 7) (8, 9) and the span (5, 9) -> 1, 2
    """
    tokens, row_splits = build_ranges(contexts.starts, contexts.starts + contexts.counts)
    examples, example_count = compute_row_ids(row_splits), tf.size(starts)
    overlap_starts = tf.maximum(take(encoding.starts, tokens), take(starts, examples))
    overlap_ends = tf.minimum(take(encoding.ends, tokens), take(ends, examples))
    overlapping = find_indices(overlap_starts < overlap_ends)
    tokens, examples = take(tokens, overlapping), take(examples, overlapping)
    return (
        tf.math.unsorted_segment_min(tokens, examples, example_count),
        tf.math.unsorted_segment_max(tokens, examples, example_count),
    )


def find_window_contexts(
    window_ids: tf.Tensor, context_ids: tf.Tensor | None, context_count: tf.Tensor
) -> tf.Tensor:
    """Returns each window's context index: ids [7, 3, 7], context ids [3, 7] -> [1, 0, 1]

    Without `context_ids`, `window_ids` must be the indices of the contexts, or else ascend.
    """
    window_ids = tf.cast(window_ids, tf.int64)
    unique_ids, _ = tf.unique(window_ids)
    is_unambiguous = True
    if context_ids is None:
        context_ids = tf.sort(unique_ids)
        are_indices = tf.reduce_all(tf.equal(context_ids, tf.range(tf.size(unique_ids, tf.int64))))
        is_unambiguous = are_indices | tf.reduce_all(tf.equal(unique_ids, context_ids))
    all_ids, indices = tf.unique(tf.concat([tf.cast(context_ids, tf.int64), window_ids], 0))
    indices = assert_condition(
        indices[context_count:],
        tf.equal(tf.size(unique_ids), context_count) & tf.equal(tf.size(all_ids), context_count),
        *("Received ", context_count, " contexts, but windows of ", tf.size(unique_ids)),
        " examples, or with other example ids. Pass the windows of one call, or give the examples "
        "of several calls distinct `example_ids`.",
    )
    return assert_condition(
        indices,
        is_unambiguous,
        "The windows' example ids are out of order, so their contexts are not known. Pass the id "
        "of each context to `best_answers` as `example_ids`.",
    )


class ScoredSpans(NamedTuple):
    starts: tf.Tensor
    ends: tf.Tensor
    scores: tf.Tensor


def find_best_spans(
    logits: Sequence[tf.Tensor],
    offsets: Sequence[tf.Tensor],
    is_context: tf.Tensor,
    max_length: int,
) -> ScoredSpans:
    """Returns the offsets and score of each window's best span of at most `max_length` tokens.

    Start logits [1, 5, 0], end logits [9, 0, 2], offsets (0, 3) (4, 7) (8, 9) -> (0, 3), 10.
    A window with no context has the span (0, 0) and the score minus infinity.
    """
    masked_score = float("-inf")
    is_allowed = is_context & (offsets[0] < offsets[1])
    start_logits, end_logits = (tf.where(is_allowed, side, masked_score) for side in logits)
    # An extra column, since `argmax` fails on rows of length 0.
    start_logits = tf.pad(start_logits, [[0, 0], [0, 1]], constant_values=masked_score)
    end_logits = tf.pad(end_logits, [[0, 0], [0, max_length]], constant_values=masked_score)
    window_count, width = tf.unstack(tf.shape(start_logits))
    last_positions = tf.range(width)[:, None] + tf.range(max_length)
    scores = start_logits[:, :, None] + tf.gather(end_logits, last_positions, axis=1)
    scores = tf.reshape(scores, [window_count, width * max_length])

    best_indices, best_scores = tf.argmax(scores, 1, tf.int32), tf.reduce_max(scores, 1)
    first_positions = best_indices // max_length
    starts, ends = (
        tf.gather(tf.pad(side, [[0, 0], [0, max_length]]), tokens, batch_dims=1)
        * tf.cast(best_scores > masked_score, tf.int32)
        for side, tokens in zip(
            offsets, (first_positions, first_positions + best_indices % max_length), strict=True
        )
    )
    return ScoredSpans(starts, ends, best_scores)


def select_best_per_example(
    spans: ScoredSpans, examples: tf.Tensor, example_count: tf.Tensor
) -> ScoredSpans:
    """Returns each example's first span with the highest score.

    Scores [1, 3, 2], examples [0, 0, 1] -> the second and the third
    """
    scores = tf.maximum(spans.scores, tf.float32.min)  # A segment's maximum is never below this.
    best_scores = tf.math.unsorted_segment_max(scores, examples, example_count)
    # Unlike >=, this comparison is true for NaN.
    best_indices = find_indices(~(scores < take(best_scores, examples)))
    selected = tf.math.unsorted_segment_min(
        best_indices, take(examples, best_indices), example_count
    )
    return ScoredSpans(*(take(field, selected) for field in spans))
