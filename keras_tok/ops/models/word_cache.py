"""Caches the token ids of words across batches."""

import uuid
from collections.abc import Callable

import tensorflow as tf

from keras_tok.ops.core.arrays import build_ranges, compute_row_lengths, find_indices, put, take
from keras_tok.ops.core.control_flow import run_branch
from keras_tok.ops.core.reserved_bytes import PLACEHOLDER, SEPARATOR
from keras_tok.ops.core.resources import free_with_owner

# A full table has 2**19 buckets of 88 bytes, and its words use at most 28 MB more.
MAX_WORDS, MAX_WORD_BYTES, MAX_IDS = 250_000, 96, 15
_MAX_INSERTS_PER_CALL = 512  # Insertion is slow, and a frequent word recurs in a later batch.
_ENTRY_SIZE = MAX_IDS + 1  # The last element of an entry is its id count.

type Encode = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]  # words -> (ids, row_splits)


class WordCache:
    """Maps words to their token ids. It stops growing at `MAX_WORDS` entries.

    The table contains user text, so no graph captures it: each looks it up by name, and gets an
    empty table in a new process. Saving, exporting and serializing a dataset thus never include
    its contents. It is freed with `owner`, a tensor that those graphs do capture.
    """

    def __init__(self, owner: tf.Tensor) -> None:
        self._name = f"word_cache_{uuid.uuid4()}"
        free_with_owner(owner, self._get_table_handle())

    def __call__(self, words: tf.Tensor, encode: Encode) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the result of `encode(words)`, calling `encode` only on the cache misses."""
        entries = tf.raw_ops.LookupTableFindV2(
            table_handle=self._get_table_handle(), keys=words, default_value=[-1] * _ENTRY_SIZE
        )
        id_buffer, id_counts = tf.reshape(entries, [-1]), entries[:, -1]
        starts = tf.range(0, tf.size(id_buffer), _ENTRY_SIZE)
        miss_indices = find_indices(id_counts < 0)

        def encode_misses() -> tuple[tf.Tensor, ...]:
            missed_words = take(words, miss_indices)
            ids, row_splits = encode(missed_words)
            # A model server's graph optimizer fails on a branch that captures the table's handle.
            _insert_words(self._get_table_handle(), missed_words, ids, row_splits)
            new_starts = put(starts, miss_indices, row_splits[:-1] + tf.size(id_buffer))
            return (
                tf.concat([id_buffer, ids], 0),
                new_starts,
                put(id_counts, miss_indices, compute_row_lengths(row_splits)),
            )

        id_buffer, starts, id_counts = run_branch(
            tf.size(miss_indices) > 0, encode_misses, lambda: (id_buffer, starts, id_counts)
        )
        indices, row_splits = build_ranges(starts, starts + id_counts)
        return take(id_buffer, indices), row_splits

    def _get_table_handle(self) -> tf.Tensor:
        return tf.raw_ops.MutableDenseHashTableV2(
            empty_key=SEPARATOR,
            deleted_key=PLACEHOLDER,
            value_dtype=tf.int32,
            value_shape=[_ENTRY_SIZE],
            shared_name=self._name,
            initial_num_buckets=64,
            max_load_factor=0.5,
        )


def _insert_words(
    table: tf.Tensor, words: tf.Tensor, ids: tf.Tensor, row_splits: tf.Tensor
) -> None:
    id_counts = compute_row_lengths(row_splits)
    capacity = MAX_WORDS - tf.raw_ops.LookupTableSizeV2(table_handle=table)
    is_cacheable = (id_counts <= MAX_IDS) & (tf.strings.length(words) <= MAX_WORD_BYTES)
    inserted = tf.where(is_cacheable)[: tf.clip_by_value(capacity, 0, _MAX_INSERTS_PER_CALL)]
    # The elements of an entry after the word's ids are never read.
    indices = tf.gather_nd(row_splits, inserted)[:, None] + tf.range(MAX_IDS)
    rows = take(tf.concat([ids, [0] * MAX_IDS], 0), indices)
    tf.raw_ops.LookupTableInsertV2(
        table_handle=table,
        keys=tf.gather_nd(words, inserted),
        values=tf.concat([rows, tf.gather_nd(id_counts, inserted)[:, None]], 1),
    )
