"""Batches a dataset of text or ids so that each batch is small enough for one call."""

from typing import Any

import tensorflow as tf

from keras_tok.ops.core.arrays import find_indices, is_run_start, shift_right

_EXAMPLES_PER_BATCH = 128
_BYTES_PER_BATCH = 2**22


def batch_by_bytes(dataset: tf.data.Dataset, *, is_batched: bool) -> tf.data.Dataset:
    """Returns batches of at most about 8 MiB of text. A larger example is a batch of its own."""
    if not is_batched:
        dataset = dataset.ragged_batch(_EXAMPLES_PER_BATCH)
    spec = dataset.element_spec

    # A checkpoint holds the input of `flat_map`, and cannot restore ragged tensors.
    @tf.autograph.experimental.do_not_convert
    def decompose(*batch: Any) -> tuple[tf.Tensor, ...]:
        return tuple(tf.nest.flatten(batch, expand_composites=True))

    @tf.autograph.experimental.do_not_convert
    def split(*components: tf.Tensor) -> tf.data.Dataset:
        batch = tf.nest.pack_sequence_as(spec, components, expand_composites=True)
        row_splits = _compute_batch_splits(_count_bytes(batch))

        @tf.autograph.experimental.do_not_convert
        def slice_batch(start: tf.Tensor, end: tf.Tensor) -> Any:
            return tf.nest.map_structure(lambda tensor: tensor[start:end], batch)

        return tf.data.Dataset.from_tensor_slices((row_splits[:-1], row_splits[1:])).map(
            slice_batch
        )

    return dataset.map(decompose).flat_map(split)


def _count_bytes(batch: Any) -> tf.Tensor:
    """Returns each example's bytes of text, or of int32 ids: ["ab", "c"] -> [2, 1]"""
    tensors = tf.nest.flatten(batch)
    sizes = [tf.strings.length(tensor) for tensor in tensors if tensor.dtype == tf.string]
    sizes = sizes or [tf.ones_like(tensor, tf.int32) * tf.int32.size for tensor in tensors]
    return tf.add_n(
        [tf.reduce_sum(tf.cast(size, tf.int64), list(range(1, size.shape.rank))) for size in sizes]
    )


def _compute_batch_splits(byte_counts: tf.Tensor) -> tf.Tensor:
    """Returns the row splits of the batches: examples of [1, 1, 9, 1] MiB -> [0, 2, 3, 4]"""
    buckets = tf.cast(tf.cumsum(byte_counts) // _BYTES_PER_BATCH, tf.int32)
    is_first = is_run_start(buckets) | shift_right(byte_counts > _BYTES_PER_BATCH)
    return tf.concat([find_indices(is_first), [tf.size(byte_counts)]], 0)
