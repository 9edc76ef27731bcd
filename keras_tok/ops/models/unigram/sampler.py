"""Samples Unigram segmentations, as SentencePiece's subword regularization does."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.models.bpe.units import CharacterUnits
from keras_tok.ops.models.symbol_kernel import SymbolKernel
from keras_tok.ops.models.symbols import FIRST_BYTE, FIRST_TOKEN
from keras_tok.ops.models.unigram.model import build_byte_scores, build_symbol_table
from keras_tok.ops.models.word_encoder import Pieces
from keras_tok.spec import Unigram

_PRIVATE_USE_START = 0xE000


class UnigramSampler(tf.Module):
    """Draws a segmentation with a probability proportional to exp(`alpha` * its score)."""

    def __init__(
        self,
        model: Unigram,
        tokens: Sequence[str],
        ids: Mapping[str, int],
        share_spans: bool,
        alpha: float,
    ) -> None:
        super().__init__()
        self._units, self._alpha = CharacterUnits(tokens), alpha
        longer_ids = [token_id for token_id, token in enumerate(tokens) if len(token) > 1]
        token_ids = self._units.token_ids + longer_ids
        texts = [self._units.texts[token_id] for token_id in token_ids]
        self._symbols = build_symbol_table(model, ids, share_spans, token_ids, texts)

        # A character is passed to the kernel as itself, which keeps the input short. NUL and the
        # bytes of a character without a token are passed as characters that no token contains.
        characters = set("".join(tokens))
        unused = (c for c in map(chr, itertools.count(_PRIVATE_USE_START)) if c not in characters)
        byte_alphabet = list(itertools.islice(unused, FIRST_TOKEN))
        remapped = {
            ord(c): "".join(byte_alphabet[FIRST_BYTE + byte] for byte in c.encode())
            for c in characters.difference(self._units.symbols)
        }
        remapped.setdefault(0, next(unused))
        pieces = [*byte_alphabet, *(tokens[token_id].translate(remapped) for token_id in token_ids)]
        scores = np.array(model.scores, np.float64)[token_ids]
        self._kernel = SymbolKernel(
            "UNIGRAM",
            pieces,
            np.concatenate([build_byte_scores(model), scores]),
            unit_count=FIRST_TOKEN + len(self._units.token_ids),
        )

    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros([0], tf.string), tf.zeros([0], tf.int32)

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        """Encodes words: [" teas"] -> the ids of, for example, " t", "ea" and "s" """
        symbols = self._kernel.sample(self._units(words), self._alpha)
        return self._symbols.convert_to_pieces(symbols, with_spans)
