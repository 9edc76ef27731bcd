"""Labels for next-token prediction, and packing several examples into a row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_lengths,
    compute_row_splits,
    find_indices,
    shift_left,
    take,
)
from keras_tok.ops.tasks.padding import Selection, pad_rows
from keras_tok.ops.tasks.truncation import Examples

# Whole examples are packed in groups of about this many rows. Only the last few rows of a group
# have much padding.
_ROWS_PER_GROUP = 256


def compute_labels(examples: Examples, pad_id: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns next ids and weights: [[7, 8], [9]], all trained -> [8, pad, pad], [1, 0, 0]"""
    has_next = ~build_mask(examples.row_splits, tf.size(examples.ids) + 1)[1:]
    weights = tf.where(has_next, shift_left(examples.weights), 0.0)
    return tf.where(has_next, shift_left(examples.ids), pad_id), weights


class PackedTokens(NamedTuple):
    """The tokens of consecutive examples, with their labels and weights."""

    ids: tf.Tensor
    labels: tf.Tensor
    weights: tf.Tensor
    is_first: tf.Tensor  # Whether the token starts an example.

    @classmethod
    def from_examples(cls, examples: Examples, kept: Selection, pad_id: int) -> "PackedTokens":
        indices, row_splits = build_ranges(kept.starts, kept.starts + kept.counts)
        columns = (examples.ids, *compute_labels(examples, pad_id))
        is_first = build_mask(row_splits, tf.size(indices) + 1)[:-1]
        return cls._make([*(take(column, indices) for column in columns), is_first])

    def pad(self, length: int, pad_id: int, side: str) -> tuple[dict, tf.Tensor, tf.Tensor]:
        """Returns one row's features, labels and weights."""
        is_first = tf.concat([[True], self.is_first[1:]], 0)
        segments = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
        positions = tf.range(tf.size(segments)) - take(find_indices(is_first), segments)
        padding_length = length - tf.size(self.ids)

        def pad(values: tf.Tensor, padding: Any = 0) -> tf.Tensor:
            widths = [0, padding_length] if side == "right" else [padding_length, 0]
            return tf.ensure_shape(tf.pad(values, [widths], constant_values=padding), [length])

        features = {
            "token_ids": pad(self.ids, pad_id),
            "segment_ids": pad(segments),
            "position_ids": pad(positions),
            "padding_mask": pad(tf.ones_like(is_first), False),
        }
        return features, pad(self.labels, pad_id), pad(self.weights)


class TokenRows[Tokens](NamedTuple):
    """Rows of tokens, padded with zeros. A checkpoint cannot restore ragged ones."""

    tokens: Tokens  # A named tuple of tensors, with the field `ids`.
    token_counts: tf.Tensor


def _pad_columns(tokens: Any, row_splits: tf.Tensor, length: int) -> TokenRows[Any]:
    """Pads each column: [7, 8, 9], splits [0, 2, 3], length 2 -> [[7, 8], [9, 0]], counts [2, 1]"""
    columns = (pad_rows(column[: row_splits[-1]], row_splits, length, 0) for column in tokens)
    return TokenRows(tokens._make(columns), compute_row_lengths(row_splits))


def pack_split_examples(tokens: tf.data.Dataset, length: int) -> tf.data.Dataset:
    """Regroups `PackedTokens` into one element a row. Only the last is shorter than `length`."""
    return split_into_rows(tokens, length).map(_remove_padding)


def pack_whole_examples(tokens: tf.data.Dataset, length: int) -> tf.data.Dataset:
    """Regroups them with each example in one row. No example may be longer than `length`."""

    def build_rows(group: PackedTokens, is_last: tf.Tensor) -> tuple[TokenRows[Any], tf.Tensor]:
        # The last example may continue in the next group.
        example_splits = find_indices(tf.concat([group.is_first, [is_last]], 0))
        examples, row_splits = _assign_first_fit(compute_row_lengths(example_splits), length)
        order, token_splits = build_ranges(
            take(example_splits, examples), take(example_splits, examples + 1)
        )
        ordered = PackedTokens(*(take(column, order) for column in group))
        rows = _pad_columns(ordered, take(token_splits, row_splits), length)
        return rows, example_splits[-1]

    groups = split_into_rows(tokens, length).batch(_ROWS_PER_GROUP).map(_remove_padding)
    return _scan_rows(groups, build_rows, _ROWS_PER_GROUP * length).map(_remove_padding)


def split_into_rows(tokens: tf.data.Dataset, length: int) -> tf.data.Dataset:
    """Returns `TokenRows` of one row each. `Dataset.rebatch` logs errors in TensorFlow 2.22."""

    def build_rows(joined: Any, is_last: tf.Tensor) -> tuple[TokenRows[Any], tf.Tensor]:
        count = tf.size(joined.ids)
        end = tf.where(is_last, count, count - count % length)
        row_splits = tf.concat([tf.range(0, end, length), [end]], 0)
        return _pad_columns(joined, row_splits, length), end

    return _scan_rows(tokens, build_rows)


def _scan_rows(
    tokens: tf.data.Dataset,
    build_rows: Callable[[Any, tf.Tensor], tuple[TokenRows[Any], tf.Tensor]],
    min_size: int = 0,
) -> tf.data.Dataset:
    """Returns the rows that `build_rows` makes, one at a time.

    `build_rows` takes the pending tokens and whether they are the last, and also returns how many
    it consumed. The rest stay pending. An element of fewer than `min_size` tokens is the last.
    """

    @tf.autograph.experimental.do_not_convert
    def step(pending: Any, element: tuple[Any, tf.Tensor]) -> tuple[Any, TokenRows[Any]]:
        joined = pending._make(tf.concat(pair, 0) for pair in zip(pending, element[0], strict=True))
        rows, used_count = build_rows(joined, element[1] | (tf.size(element[0].ids) < min_size))
        return joined._make(column[used_count:] for column in joined), rows

    empty = tf.nest.map_structure(lambda spec: tf.zeros([0], spec.dtype), tokens.element_spec)
    elements = tf.data.Dataset.zip(tokens, tf.data.Dataset.from_tensors(False).repeat())
    elements = elements.concatenate(tf.data.Dataset.from_tensors((empty, True)))
    return elements.scan(empty, step).unbatch()


@tf.autograph.experimental.do_not_convert
def _remove_padding(rows: TokenRows[PackedTokens]) -> PackedTokens:
    """Flattens rows of which only the last has padding: [[7, 8], [9, 0]] -> [7, 8, 9]"""
    count = tf.reduce_sum(rows.token_counts)
    return PackedTokens(*(tf.reshape(column, [-1])[:count] for column in rows.tokens))


def _assign_first_fit(lengths: tf.Tensor, row_length: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Puts each example into the first row that can hold it. Returns them by row, with splits.

    Lengths [3, 4, 2], row length 5 -> [0, 2, 1], splits [0, 2, 3]
    """
    # At most one row is half empty, which bounds the row count.
    capacities = tf.fill([2 * (tf.reduce_sum(lengths) // row_length) + 2], row_length)

    def assign(index: tf.Tensor, capacities: tf.Tensor, rows: tf.TensorArray) -> tuple[Any, ...]:
        length = tf.gather(lengths, index)
        row = tf.argmax(capacities >= length, output_type=tf.int32)
        capacities = tf.tensor_scatter_nd_sub(capacities, [[row]], [length])
        return index + 1, capacities, rows.write(index, row)

    count = tf.size(lengths)
    state = (0, capacities, tf.TensorArray(tf.int32, count, element_shape=[]))
    rows = tf.while_loop(lambda index, *_: index < count, assign, state)[-1].stack()
    return tf.argsort(rows, stable=True), compute_row_splits(tf.math.bincount(rows))
