"""The word-level model: each word is a single token or the unknown token."""

from collections.abc import Sequence

import tensorflow as tf

from keras_tok.ops.core.arrays import (
    build_mask,
    compute_row_splits,
    find_indices,
    select,
    shift_right,
    take,
)
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.models.word_encoder import Pieces
from keras_tok.spec import WordLevel


class WordLevelModel(tf.Module):
    def __init__(self, model: WordLevel, tokens: Sequence[str]) -> None:
        super().__init__()
        ids = [token_id for token_id, token in enumerate(tokens) if token]
        self._words = tf.constant([tokens[token_id] for token_id in ids], tf.string)
        self._ids, self._unknown_id = tf.constant(ids, tf.int32), model.unknown_id

    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self._words, self._ids

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        """Encodes words that are not in the vocabulary: ["", "xy"] -> [[], [unknown_id]]"""
        byte_counts = tf.strings.length(words)
        ends = select(byte_counts, byte_counts > 0)
        starts = tf.zeros_like(ends)
        return Pieces(
            starts + self._unknown_id, compute_row_splits(tf.minimum(byte_counts, 1)), starts, ends
        )


def fuse_unknown(encoding: Encoding, unknown_id: int) -> Encoding:
    """Fuses each run of unknown tokens and their spans: [0, 0, 5], unknown_id=0 -> [0, 5]"""
    is_unknown, token_count = tf.equal(encoding.ids, unknown_id), tf.size(encoding.ids)
    is_row_start = build_mask(encoding.row_splits, token_count + 1)[:-1]
    first_tokens = find_indices(is_row_start | ~(is_unknown & shift_right(is_unknown)))
    last_tokens = tf.concat([first_tokens, [token_count]], 0)[1:] - 1
    ids, starts, ends, word_ids = (
        None if values is None else take(values, indices)
        for values, indices in (
            (encoding.ids, first_tokens),
            (encoding.starts, first_tokens),
            (encoding.ends, last_tokens),
            (encoding.word_ids, first_tokens),
        )
    )
    return Encoding(ids, tf.searchsorted(first_tokens, encoding.row_splits), starts, ends, word_ids)
