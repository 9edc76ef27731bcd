"""A SentencePiece model whose pieces are mapped to ids by a separate vocabulary."""

from collections.abc import Sequence

import tensorflow as tf

from keras_tok.ops.core.arrays import compute_row_ids, take
from keras_tok.ops.core.reserved_bytes import NUL_PLACEHOLDER
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.ops.models.word_encoder import Pieces, WordModel


class PieceLookupModel(tf.Module):
    """`escapes_nul` is whether the words contain `NUL_PLACEHOLDER` instead of NUL."""

    def __init__(
        self, segmenter: WordModel, tokens: Sequence[str], unknown_id: int, escapes_nul: bool
    ) -> None:
        super().__init__()
        self._segmenter = segmenter
        nul = NUL_PLACEHOLDER if escapes_nul else b"\0"
        ids = {token.encode().replace(b"\0", nul): i for i, token in enumerate(tokens) if token}
        self._ids = build_lookup_table(list(ids), list(ids.values()), default=unknown_id)

    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        words, _ = self._segmenter.get_single_token_words()
        return words, self._ids.lookup(words)

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        """Encodes words: [" teas"] -> the vocabulary's ids of " tea" and "s" """
        pieces = self._segmenter(words, True)
        lengths = tf.subtract(pieces.ends, pieces.starts)
        texts = tf.strings.substr(
            take(words, compute_row_ids(pieces.row_splits)), pieces.starts, lengths
        )
        return pieces._replace(ids=self._ids.lookup(texts))
