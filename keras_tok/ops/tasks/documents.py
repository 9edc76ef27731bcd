"""Joins documents with a separator token, and splits them into rows for pretraining."""

from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.core.arrays import build_mask, compute_row_splits, find_indices, select
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.packing import TokenRows
from keras_tok.ops.tasks.padding import PaddedBatch, Selection
from keras_tok.spec import TemplateItem


class DocumentTokens(NamedTuple):
    """The tokens of consecutive documents, with their separators."""

    ids: tf.Tensor
    is_word_start: tf.Tensor
    is_separator: tf.Tensor


def join_documents(
    documents: Encoding, is_word_start: tf.Tensor, separator_id: int | None
) -> DocumentTokens:
    """Appends a separator to each non-empty document: [[7, 8], [], [9]] -> [7, 8, S, 9, S]"""
    is_word_start |= build_mask(documents.row_splits, tf.size(documents.ids) + 1)[:-1]
    template = [TemplateItem(0, text_index=0)]
    template += [] if separator_id is None else [TemplateItem(0, separator_id)]
    tokens = Selection.from_row_splits(documents.row_splits)
    rows = PaddedBatch(template, [tokens.take_rows(find_indices(tokens.counts > 0))], None, None)
    return DocumentTokens(
        rows.build_token_ids(documents.ids, 0).values,
        rows.gather_values(is_word_start, False).values,
        rows.gather_values(tf.zeros_like(is_word_start), True).values,
    )


def convert_rows_to_encoding(rows: TokenRows[DocumentTokens]) -> Encoding:
    """Returns the ids and word ids of a batch of rows, omitting any row that has no text.

    A separator at either end of a row is dropped, since the row's template marks both ends.

    [[7, S, 8], [S, 9, S], [S]] -> ids [7, S, 8, 9], splits [0, 3, 4], word ids [0, -1, 1, 0]
    """
    ids, is_word_start, is_separator = rows.tokens
    positions, last_positions = tf.range(tf.shape(ids)[1]), rows.token_counts[:, None] - 1
    is_first = tf.equal(positions, 0)
    is_dropped = is_separator & (is_first | tf.equal(positions, last_positions))
    is_kept = (positions <= last_positions) & ~is_dropped
    word_ids = tf.cumsum(tf.cast((is_word_start | is_first) & ~is_separator, tf.int32), 1) - 1
    lengths = tf.reduce_sum(tf.cast(is_kept, tf.int32), 1)
    return Encoding(
        tf.boolean_mask(ids, is_kept),
        compute_row_splits(select(lengths, lengths > 0)),
        word_ids=tf.boolean_mask(tf.where(is_separator, -1, word_ids), is_kept),
    )
