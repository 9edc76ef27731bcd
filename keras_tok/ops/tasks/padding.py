"""Truncates tokenized texts, adds their special tokens and pads them into a model's rows."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.core.arrays import build_ragged, build_ranges, compute_row_lengths, repeat, take
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.spec import TemplateItem

TRUNCATION_STRATEGIES = ("longest_first", "only_first", "only_second", "round_robin", "waterfall")


class Selection(NamedTuple):
    """For each output row, the range of one text's tokens in a flat tensor."""

    starts: tf.Tensor
    counts: tf.Tensor

    @classmethod
    def from_row_splits(cls, row_splits: tf.Tensor) -> "Selection":
        return cls(row_splits[:-1], compute_row_lengths(row_splits))

    def split(self, part_count: int) -> list["Selection"]:
        """Splits the rows evenly: rows 0 to 3, 2 parts -> rows 0 and 1, and rows 2 and 3"""
        return list(map(Selection, *(tf.split(field, part_count) for field in self)))

    def take_rows(self, rows: tf.Tensor) -> "Selection":
        return Selection(take(self.starts, rows), take(self.counts, rows))

    def contains(self, indices: tf.Tensor) -> tf.Tensor:
        """Tests one token index for each row: starts [0, 2], counts [2, 1], [1, 1] -> [T, F]"""
        return (self.starts <= indices) & (indices < self.starts + self.counts)

    def keep_first(self, counts: tf.Tensor | int | None) -> "Selection":
        """Keeps the first `counts` tokens of each row, or all if `counts` is None."""
        return self if counts is None else Selection(self.starts, tf.minimum(self.counts, counts))

    def skip(self, counts: tf.Tensor) -> "Selection":
        return Selection(self.starts + counts, self.counts - counts)

    def keep_last(self, counts: tf.Tensor | int) -> "Selection":
        return self.skip(tf.maximum(self.counts - counts, 0))

    def truncate(self, counts: int | None, side: str) -> "Selection":
        """Keeps at most `counts` tokens of each row, removing the others from `side`."""
        return (
            self.keep_first(counts) if side == "right" or counts is None else self.keep_last(counts)
        )


def count_special_tokens(items: Sequence[TemplateItem]) -> int:
    return sum(item.text_index is None for item in items)


def truncate_texts(
    texts: Sequence[Selection], token_budget: int | None, strategy: str
) -> list[Selection]:
    """Truncates one or two texts to `token_budget` tokens in all.

    Counts (3, 3), budget 5 -> (2, 3) by "longest_first", (3, 2) by "round_robin"
    """
    if token_budget is None or len(texts) == 1:
        return [text.keep_first(token_budget) for text in texts]
    first, second = texts
    if strategy == "only_first":
        return [_truncate_one_text(first, second, token_budget, strategy), second]
    if strategy == "only_second":
        return [first, _truncate_one_text(second, first, token_budget, strategy)]

    # The minimum budget of the first text, however long the second is.
    first_quota: tf.Tensor | int = token_budget
    if strategy == "round_robin":
        first_quota = (token_budget + 1) // 2
    elif strategy == "longest_first":
        first_quota = token_budget // 2 + token_budget % 2 * tf.cast(
            first.counts > second.counts, tf.int32
        )
    first = first.keep_first(tf.maximum(first_quota, token_budget - second.counts))
    return [first, second.keep_first(token_budget - first.counts)]


def _truncate_one_text(
    text: Selection, other: Selection, token_budget: int, strategy: str
) -> Selection:
    """Truncates only `text`: counts 3 and 3, budget 5 -> 2. As in `tokenizers`, it keeps 1."""
    fits = other.counts + tf.minimum(text.counts, 1) <= token_budget
    return assert_condition(
        text.keep_first(token_budget - other.counts),
        tf.reduce_all(fits),
        f"truncate={strategy!r} cannot make a row fit: the other text has at least ",
        tf.reduce_max(other.counts),
        f" tokens, and the budget for both is {token_budget}. Increase `sequence_length`, or pass "
        "truncate='longest_first'.",
    )


def pad_rows(
    values: tf.Tensor, row_splits: tf.Tensor, width: tf.Tensor | int, padding: int | bool
) -> tf.Tensor:
    """Pads rows: [7, 8, 9], splits [0, 2, 3], width 3, padding 0 -> [[7, 8, 0], [9, 0, 0]]"""
    rows = tf.raw_ops.RaggedTensorToTensor(
        shape=tf.stack([tf.size(row_splits) - 1, width]),
        values=values,
        default_value=tf.constant(values.dtype.as_numpy_dtype(padding)),
        row_partition_tensors=[row_splits],
        row_partition_types=["ROW_SPLITS"],
    )
    return tf.ensure_shape(rows, [None, width if isinstance(width, int) else None])


def _compute_width(
    row_splits: tf.Tensor, length: int | None, multiple: int | None
) -> tf.Tensor | int:
    """Returns the padded length: splits [0, 2, 7], length 16, multiple 4 -> 8"""
    if length and not multiple:
        return length
    width = tf.maximum(tf.reduce_max(compute_row_lengths(row_splits)), 0)
    if multiple and multiple > 1:
        width += -width % multiple
    return tf.minimum(width, length) if length else width


class PaddedBatch:
    """Rows that follow the template `items`. It gathers any per-token values into such rows.

    Args:
        items: The template.
        texts: The tokens of each text of the template.
        length: The row length. None pads to the longest row.
        padding_side: "right" or "left", or None for ragged rows.
        multiple: If set, the row length is that of the longest row, rounded up to a multiple of
            this and capped at `length`.
    """

    def __init__(
        self,
        items: Sequence[TemplateItem],
        texts: Sequence[Selection],
        length: int | None,
        padding_side: str | None,
        multiple: int | None = None,
    ) -> None:
        self._template_items, self._texts, self._side = items, texts, padding_side
        # Values are gathered from one tensor: one for each template item, then the tokens'.
        ones = tf.ones_like(texts[0].counts)
        sources = [
            Selection(ones * index, ones)
            if item.text_index is None
            else Selection(
                texts[item.text_index].starts + len(items), texts[item.text_index].counts
            )
            for index, item in enumerate(items)
        ]
        source_starts, self._item_lengths = (
            tf.stack(field, 1) for field in zip(*sources, strict=True)
        )
        self._source_indices, self._item_splits = build_ranges(
            tf.reshape(source_starts, [-1]), tf.reshape(source_starts + self._item_lengths, [-1])
        )
        self._row_splits = self._item_splits[:: len(items)]
        self._width = _compute_width(self._row_splits, length, multiple)

    @property
    def row_starts(self) -> tf.Tensor:
        """The position of each row's first token."""
        lengths = compute_row_lengths(self._row_splits)
        return self._width - lengths if self._side == "left" else tf.zeros_like(lengths)

    def find_position(self, indices: tf.Tensor, text_index: int) -> tf.Tensor:
        """Converts a text's token indices to positions: its first token in [CLS] A [SEP] -> 1"""
        item_index = [item.text_index for item in self._template_items].index(text_index)
        text_starts = self.row_starts + tf.reduce_sum(self._item_lengths[:, :item_index], 1)
        return text_starts + indices - self._texts[text_index].starts

    def build_token_ids(self, ids: tf.Tensor, pad_id: int) -> tf.Tensor | tf.RaggedTensor:
        """Returns the ids: [7, 8] in [CLS] A [SEP], length 5 -> [[101, 7, 8, 102, 0]]"""
        return self.gather_with_items(
            [item.token_id or 0 for item in self._template_items], ids, pad_id
        )

    def gather_values(self, values: tf.Tensor, default: int) -> tf.Tensor | tf.RaggedTensor:
        """Returns per-token values: [7, 8], default -1, in [CLS] A [SEP] -> [[-1, 7, 8, -1, -1]]"""
        return self.gather_with_items([default] * len(self._template_items), values, default)

    def build_padding_mask(self) -> tf.Tensor:
        """Marks all but padding: two tokens in [CLS] A [SEP], length 5 -> [[T, T, T, T, F]]"""
        return self._build_rows(tf.fill(tf.shape(self._source_indices), True), False)

    def build_segment_ids(self) -> tf.Tensor:
        """Returns the segment ids: [CLS] A [SEP] B [SEP] [PAD] -> [[0, 0, 0, 1, 1, 0]]"""
        return self._repeat_item_values([item.segment_id for item in self._template_items], 0)

    def build_position_ids(self) -> tf.Tensor:
        """Returns the positions: [CLS] A [SEP] B [SEP] [PAD] -> [[0, 1, 2, 3, 4, 0]]"""
        return self._build_rows(build_ranges(0, compute_row_lengths(self._row_splits))[0], 0)

    def build_text_ids(self) -> tf.Tensor:
        """Returns the text indices: [CLS] A [SEP] B [SEP] [PAD] -> [[-1, 0, -1, 1, -1, -1]]"""
        return self._repeat_item_values(
            [-1 if item.text_index is None else item.text_index for item in self._template_items],
            -1,
        )

    def _repeat_item_values(self, item_values: list[int], padding: int) -> tf.Tensor:
        if set(item_values) == {padding}:
            return tf.fill([tf.shape(self._item_lengths)[0], self._width], padding)
        tiled_values = tf.tile(item_values, tf.shape(self._item_lengths)[:1])
        return self._build_rows(repeat(tiled_values, self._item_splits), padding)

    def gather_with_items(
        self, item_values: Sequence[int], values: tf.Tensor, padding: int
    ) -> tf.Tensor | tf.RaggedTensor:
        """Returns rows of `item_values` for special tokens, and of `values` for the texts' tokens.

        Item values [1, 0, 2] for [CLS] A [SEP], values [7, 8], padding 9 -> [[1, 7, 8, 2, 9]]
        """
        all_values = tf.concat([tf.constant(item_values, values.dtype), values], 0)
        return self._build_rows(take(all_values, self._source_indices), padding)

    def _build_rows(self, values: tf.Tensor, padding: int | bool) -> tf.Tensor | tf.RaggedTensor:
        if self._side is None:
            return build_ragged(values, self._row_splits)
        if self._side == "right":
            return pad_rows(values, self._row_splits, self._width, padding)
        # Left padding is right padding of the reversed rows.
        reversed_rows = values[::-1], self._row_splits[-1] - self._row_splits[::-1]
        return tf.reverse(pad_rows(*reversed_rows, self._width, padding), [0, 1])
