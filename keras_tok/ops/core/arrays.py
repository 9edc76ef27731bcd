"""Primitive operations on 1-D tensors.

Raw ops are used where the public wrappers add checks and casts, because the op count dominates the
latency for one short string.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def find_indices(mask: tf.Tensor) -> tf.Tensor:
    """Returns the indices of the true elements: [F, T, T] -> [1, 2]"""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def build_mask(indices: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns a mask that is true at `indices`: [1, 2], 4 -> [F, T, T, F]"""
    return scatter(True, indices, size, False)


def scatter(values: Any, indices: tf.Tensor, size: tf.Tensor, default_value: Any) -> tf.Tensor:
    """Builds a dense tensor, much faster than `put`: [7, 8], [1, 3], 4, 0 -> [0, 7, 0, 8]"""
    return tf.raw_ops.SparseToDense(
        sparse_indices=indices,
        output_shape=[size],
        sparse_values=values,
        default_value=default_value,
        validate_indices=False,
    )


def take(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Gathers elements: [7, 8, 9], [2, 0] -> [9, 7]. In 1-D, `GatherNd` is faster than `Gather`."""
    return tf.raw_ops.GatherNd(params=values, indices=tf.expand_dims(indices, -1))


def select(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the elements where `mask` is true: [7, 8, 9], [T, F, T] -> [7, 9]"""
    return tf.raw_ops.GatherNd(params=values, indices=tf.where(mask))


def put(values: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    """Replaces the elements at `indices`: [7, 8, 9], [1], [0] -> [7, 0, 9]"""
    return tf.tensor_scatter_nd_update(values, tf.expand_dims(indices, -1), updates)


def shift_right(values: tf.Tensor, steps: int = 1) -> tf.Tensor:
    """Shifts right and pads with zeros: [7, 8, 9] -> [0, 7, 8]

    `tf.roll` is avoided: outside `tf.data` it waits for a second thread, even for a small input.
    """
    padded = tf.raw_ops.Pad(input=values, paddings=[[steps, 0]])
    return tf.raw_ops.SplitV(value=padded, size_splits=[-1, steps], axis=0, num_split=2)[0]


def shift_left(values: tf.Tensor, steps: int = 1) -> tf.Tensor:
    """Shifts left and pads with zeros: [7, 8, 9] -> [8, 9, 0]"""
    padded = tf.raw_ops.Pad(input=values, paddings=[[0, steps]])
    return tf.raw_ops.SplitV(value=padded, size_splits=[steps, -1], axis=0, num_split=2)[1]


def is_run_start(values: tf.Tensor) -> tf.Tensor:
    """Marks the start of each run of equal values: [0, 0, 1] -> [T, F, T]

    `values[0]` must not be -1.
    """
    return tf.not_equal(values, tf.concat([[-1], values], 0)[:-1])


def count_thresholds_reached(values: tf.Tensor, thresholds: Sequence[int]) -> tf.Tensor:
    """Counts the thresholds that are <= each value: [0, 5, 9], thresholds [5, 8] -> [0, 1, 2]"""
    return tf.add_n([tf.cast(values >= threshold, tf.int32) for threshold in thresholds])


def search_sorted(sorted_values: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Counts the sorted values that are less than each value: [1, 3], [0, 3, 4] -> [0, 1, 2]"""
    counts = tf.raw_ops.LowerBound(
        sorted_inputs=tf.reshape(sorted_values, [1, -1]), values=tf.reshape(values, [1, -1])
    )
    return tf.reshape(counts, [-1])


def compute_row_splits(lengths: tf.Tensor) -> tf.Tensor:
    """Converts row lengths to row splits: [2, 1] -> [0, 2, 3]"""
    return tf.concat([[0], tf.cumsum(lengths)], 0)


def compute_row_lengths(row_splits: tf.Tensor) -> tf.Tensor:
    """Converts row splits to row lengths: [0, 2, 3] -> [2, 1]"""
    return row_splits[1:] - row_splits[:-1]


def repeat(values: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """Repeats each value by its row's length: [7, 8, 9], row splits [0, 2, 2, 3] -> [7, 7, 9]"""
    # Subtracting two ranges is faster than a cumulative sum and a gather.
    shifted_indices, _ = build_ranges(row_splits[:-1] - values, row_splits[1:] - values)
    return tf.range(tf.size(shifted_indices)) - shifted_indices


def compute_row_ids(row_splits: tf.Tensor) -> tf.Tensor:
    """Returns the row index of each element: [0, 2, 2, 3] -> [0, 0, 2]"""
    return repeat(tf.range(tf.size(row_splits) - 1), row_splits)


def build_ranges(
    starts: tf.Tensor | int, ends: tf.Tensor, step: tf.Tensor | int = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """Concatenates ranges: [1, 5], [3, 6] -> values [1, 2, 5], row splits [0, 2, 3]"""
    row_splits, values = tf.raw_ops.RaggedRange(
        starts=starts, limits=ends, deltas=step, Tsplits=tf.int32
    )
    return values, row_splits


def take_rows(
    values: tf.Tensor, row_splits: tf.Tensor, rows: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gathers ragged rows: [7, 8, 9], [0, 2, 3], [1, 0] -> [9, 7, 8], row splits [0, 1, 3]"""
    (new_splits,), new_values = tf.raw_ops.RaggedGather(
        params_nested_splits=[row_splits],
        params_dense_values=values,
        indices=rows,
        OUTPUT_RAGGED_RANK=1,
    )
    return new_values, new_splits


def splice(
    items: tf.Tensor,
    starts: tf.Tensor,
    ends: tf.Tensor,
    values: tf.Tensor,
    row_splits: tf.Tensor,
    rows: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Replaces spans of `items` with the selected `rows` of a ragged tensor.

    The returned row splits delimit segments that alternate between kept and inserted:

    [1, 2, 3], [1], [2], values [8, 9], row splits [0, 2], rows [0] -> [1, 8, 9, 3], [0, 1, 3, 4]
    """
    # `items` is split into rows too, and the replacement rows are appended to them.
    last_kept_row = 2 * tf.size(starts)
    return take_rows(
        tf.concat([items, values], 0),
        tf.concat([[0], interleave(starts, ends), row_splits + tf.size(items)], 0),
        tf.concat(
            [
                interleave(tf.range(0, last_kept_row, 2), rows + (last_kept_row + 1)),
                [last_kept_row],
            ],
            0,
        ),
    )


def interleave(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Alternates elements: [1, 2], [8, 9] -> [1, 8, 2, 9]. Stacking on the last axis is slower."""
    return tf.reshape(tf.transpose(tf.stack([first, second])), [-1])


def build_ragged(values: tf.Tensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
    """Builds a ragged tensor without validation: [7, 8, 9], [0, 2, 3] -> [[7, 8], [9]]"""
    return tf.RaggedTensor.from_row_splits(values, tf.cast(row_splits, tf.int64), validate=False)


def convert_bytes_to_strings(text_bytes: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """Converts uint8 rows to strings: [97, 98, 99], row splits [0, 2, 3] -> ["ab", "c"]"""
    # `decode_raw` has no inverse op, but a serialized uint8 tensor ends with its raw bytes.
    serialized = tf.io.serialize_tensor(text_bytes)
    header_size = tf.strings.length(serialized) - tf.size(text_bytes)
    return tf.raw_ops.Substr(
        input=serialized, pos=row_splits[:-1] + header_size, len=compute_row_lengths(row_splits)
    )


def convert_bytes_to_string(text_bytes: tf.Tensor) -> tf.Tensor:
    """Converts uint8 values to a scalar string: [97, 98] -> "ab" """
    return convert_bytes_to_strings(text_bytes, tf.stack([0, tf.size(text_bytes)]))[0]
