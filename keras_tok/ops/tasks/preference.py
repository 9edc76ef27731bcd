"""Keeps the prompt tokens of a chosen and a rejected example equal.

A batch of n pairs has 2n rows: all chosen examples, and then all rejected ones.
"""

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_ids,
    compute_row_lengths,
    find_indices,
    interleave,
    repeat,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.padding import Selection
from keras_tok.ops.tasks.truncation import Examples, TokenType, truncate_examples


def find_completions(texts: Encoding) -> tuple[Encoding, tf.Tensor]:
    """Returns the rows of the pairs, and a mask of the tokens from which either leaves its prompt.

    `texts` has the rows of the pairs, followed by one for each prompt alone.

    [[7, 8, 5], [7, 9], [7, 8]] -> [[7, 8, 5], [7, 9]], mask [F, T, T, F, T]
    """
    *sides, prompts = Selection.from_row_splits(texts.row_splits).split(3)
    prompt_lengths = tf.minimum(*(_count_common_prefix(texts.ids, prompts, x) for x in sides))
    row_splits = texts.row_splits[: 2 * tf.size(prompt_lengths) + 1]
    is_completion = _compute_positions(row_splits) >= _broadcast_pairs(prompt_lengths, row_splits)
    return Encoding(texts.ids[: row_splits[-1]], row_splits), is_completion


def remove_final_token(
    texts: Encoding, is_completion: tf.Tensor, token_id: int
) -> tuple[Encoding, tf.Tensor]:
    """Removes `token_id` from the end of each completion: [[7, 2], [8]], id 2 -> [[7], [8]]"""
    is_last = build_mask(texts.row_splits, tf.size(texts.ids) + 1)[1:]
    is_kept = ~(is_last & is_completion & tf.equal(texts.ids, token_id))
    indices = find_indices(is_kept)
    kept = Encoding(take(texts.ids, indices), tf.searchsorted(indices, texts.row_splits))
    return kept, take(is_completion, indices)


def copy_prompts(examples: Examples) -> Examples:
    """Gives each rejected example the chosen one's tokens before its first trained token.

    [[7, 8, 5], [9, 6]] with 5 and 6 trained -> [[7, 8, 5], [7, 8, 6]]
    """
    starts, ends = examples.row_splits[:-1], examples.row_splits[1:]
    target_starts = starts + _find_trained_spans(examples)[0]
    prompt_starts, prompt_ends = (tf.tile(tf.split(x, 2)[0], [2]) for x in (starts, target_starts))
    indices, range_splits = build_ranges(
        interleave(prompt_starts, target_starts), interleave(prompt_ends, ends)
    )
    return examples.gather(indices, range_splits[::2])


def merge_sampled_pairs(exact: Examples, sampled: Examples, is_mixed: tf.Tensor) -> Examples:
    """Returns `copy_prompts(sampled)`, with the `exact` rows of pairs whose text that would change.

    Those are the pairs whose prompts differ, or that have a token of both untrained and trained
    text, which `is_mixed` marks in `sampled`.
    """
    row_count = tf.size(exact.row_splits) - 1
    mixed_counts = tf.math.unsorted_segment_sum(
        tf.cast(is_mixed, tf.int32), compute_row_ids(sampled.row_splits), row_count
    )
    target_starts, target_ends = _find_trained_spans(exact)
    prompt_lengths = tf.tile(_count_shared_prompt(exact, target_starts), [2])
    is_separable = tf.equal(mixed_counts, 0) & tf.equal(target_starts, prompt_lengths)
    is_sampled = tf.tile(tf.logical_and(*tf.split(is_separable & (target_ends > 0), 2)), [2])
    both = exact.concatenate(copy_prompts(sampled))
    return both.take_rows(tf.range(row_count) + tf.where(is_sampled, row_count, 0))


def truncate_pairs(examples: Examples, sequence_length: int, side: str) -> Examples:
    """Removes from both prompts what `truncate_examples` removes beside the longer completion.

    [S, 1, 2, 3] with the completions [8, 9] and [7], length 3 -> [S, 3, 8, 9], [S, 3, 7]
    """
    row_splits, token_count = examples.row_splits, tf.size(examples.ids)
    target_starts, target_ends = _find_trained_spans(examples)
    positions = _compute_positions(row_splits)
    prompt_lengths = _count_shared_prompt(examples, target_starts)
    is_prompt = positions < _broadcast_pairs(prompt_lengths, row_splits)
    is_target = ~is_prompt & (positions < repeat(target_ends, row_splits))

    # With indices in place of ids, the result of truncation shows which tokens stay. Both rows
    # index the chosen row's prompt.
    chosen_indices = positions + _broadcast_pairs(tf.split(row_splits[:-1], 2)[0], row_splits)
    indexed = examples._replace(
        ids=tf.where(is_prompt, chosen_indices, token_count), weights=tf.cast(is_target, tf.float32)
    )
    chosen_ends, rejected_ends = tf.split(target_ends, 2)
    pair_count = tf.size(chosen_ends)
    longer_rows = tf.range(pair_count) + tf.where(rejected_ends > chosen_ends, pair_count, 0)
    kept_indices = truncate_examples(
        indexed.take_rows(longer_rows), True, sequence_length, side
    ).ids
    is_kept = ~is_prompt | take(build_mask(kept_indices, token_count + 1), indexed.ids)

    if side == "left":  # Each completion loses its own start, and the prompts stay as they are.
        indexed = indexed._replace(
            ids=tf.range(token_count),
            token_types=tf.fill([token_count], int(TokenType.MARKER)),
            exchanges=tf.zeros_like(positions),
        )
        kept_indices = truncate_examples(indexed.filter(is_kept), True, sequence_length, side).ids
        is_kept = build_mask(kept_indices, token_count)
    return _assert_targets_fit(examples.filter(is_kept), sequence_length)


def _assert_targets_fit(examples: Examples, sequence_length: int) -> Examples:
    """Asserts that no row's trained tokens all lie beyond `sequence_length`."""
    target_starts, target_ends = _find_trained_spans(examples)
    last_start = tf.reduce_max(tf.where(target_ends > 0, target_starts, 0))
    return assert_condition(
        examples,
        last_start <= sequence_length,
        f"Received sequence_length={sequence_length}, but a completion's first trained token is "
        "at position ",
        last_start,
        ", after untrained text that differs between chosen and rejected. Increase "
        "`sequence_length`, or start both completions with a reply.",
    )


def _find_trained_spans(examples: Examples) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row's first trained position, or its length, and the end of its last, or 0.

    Weights [[0, 1, 1, 0], [0, 0]] -> starts [1, 2], ends [3, 0]
    """
    lengths, rows = compute_row_lengths(examples.row_splits), compute_row_ids(examples.row_splits)
    positions, is_trained = _compute_positions(examples.row_splits), examples.weights > 0
    ends = tf.math.unsorted_segment_max(
        tf.where(is_trained, positions + 1, 0), rows, tf.size(lengths)
    )
    return _find_first(is_trained, examples.row_splits), tf.maximum(ends, 0)


def _count_shared_prompt(examples: Examples, target_starts: tf.Tensor) -> tf.Tensor:
    """Counts each pair's equal, untrained first tokens: [[7, 8], [7, 8]], starts [1, 1] -> [1]"""
    chosen, rejected = Selection(examples.row_splits[:-1], target_starts).split(2)
    return _count_common_prefix(examples.ids, chosen, rejected)


def _count_common_prefix(ids: tf.Tensor, first: Selection, second: Selection) -> tf.Tensor:
    """Counts the equal first tokens of two selections: [[7, 8, 9]] and [[7, 8, 5, 6]] -> [2]"""
    counts = tf.minimum(first.counts, second.counts)
    first_indices, row_splits = build_ranges(first.starts, first.starts + counts)
    second_indices, _ = build_ranges(second.starts, second.starts + counts)
    return _find_first(
        tf.not_equal(take(ids, first_indices), take(ids, second_indices)), row_splits
    )


def _find_first(mask: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """Returns each row's first true position, or its length: [F, T, F], [0, 2, 3] -> [1, 1]"""
    candidates = tf.concat([find_indices(mask), row_splits[-1:]], 0)
    first_indices = take(candidates, tf.searchsorted(candidates, row_splits[:-1]))
    return tf.minimum(first_indices, row_splits[1:]) - row_splits[:-1]


def _compute_positions(row_splits: tf.Tensor) -> tf.Tensor:
    """Returns each token's position in its row: [0, 2, 3] -> [0, 1, 0]"""
    return build_ranges(0, compute_row_lengths(row_splits))[0]


def _broadcast_pairs(values: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """Repeats each pair's value for the tokens of both rows: [7], [0, 2, 3] -> [7, 7, 7]"""
    return repeat(tf.tile(values, [2]), row_splits)
