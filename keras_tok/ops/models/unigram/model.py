"""The Unigram model, for separate words and for a whole text."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops import offsets
from keras_tok.ops.core.arrays import compute_row_lengths, find_indices, search_sorted, take
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.reserved_bytes import NUL_PLACEHOLDER, ROW_BREAK
from keras_tok.ops.core.text import ROW_MARKER, Text
from keras_tok.ops.models.symbols import (
    FIRST_BYTE,
    FIRST_TOKEN,
    ROW_MARKER_ID,
    SymbolTable,
    compute_fallback_ids,
    find_word_splits,
)
from keras_tok.ops.models.unigram.kernel import (
    CHARACTER_BONUS,
    UnigramKernel,
)
from keras_tok.ops.models.word_encoder import Pieces
from keras_tok.ops.pre_tokenizers.fast_paths import FragmentPreTokenizer
from keras_tok.spec import Unigram

_UNKNOWN_PENALTY = 10.0


class UnigramModel(tf.Module):
    """Encodes words. With `pre_tokenizer` and `marker_ids`, it can also encode a whole text."""

    def __init__(
        self,
        model: Unigram,
        tokens: Sequence[str],
        ids: Mapping[str, int],
        share_spans: bool,
        pre_tokenizer: FragmentPreTokenizer | None = None,
        marker_ids: Mapping[bytes, int] | None = None,
    ) -> None:
        super().__init__()
        markers = {ROW_MARKER: ROW_MARKER_ID, **(marker_ids or {})}
        token_ids, pieces, scores = _list_pieces(model, tokens)
        self._symbols = build_symbol_table(model, ids, share_spans, token_ids, pieces, markers)
        self._kernel = UnigramKernel(
            [*pieces, *markers],
            np.concatenate([scores, np.zeros(len(markers))]),
            self._symbols,
            pre_tokenizer.is_split_point if pre_tokenizer else None,
        )
        self._pre_tokenizer = pre_tokenizer
        self._tokens = tf.constant(pieces, tf.string)
        self._token_ids = tf.constant(token_ids, tf.int32)

    def encode_text(
        self, text: Text, with_spans: bool, with_word_ids: bool
    ) -> tuple[Text, Encoding]:
        """Encodes the rows " hot teas" and "" -> ids of " hot", " tea", "s", splits [0, 3, 3]"""
        assert self._pre_tokenizer is not None
        symbols = self._kernel.segment_text(text, self._pre_tokenizer)
        encoding = self._symbols.convert_to_encoding(symbols, with_spans or with_word_ids)
        if not with_word_ids:
            return text, encoding
        # The kernel does not use the fragments, and the graph does not compute their strings.
        _, fragments = self._pre_tokenizer(text)
        word_starts = take(
            fragments.starts, find_indices(offsets.is_spaced_word_start(text, fragments))
        )
        word_splits = tf.concat(
            [search_sorted(encoding.starts, word_starts), encoding.row_splits[-1:]], 0
        )
        row_markers = find_indices(tf.equal(take(text.bytes, word_starts), ROW_BREAK))
        return text, encoding._replace(word_ids=offsets.compute_word_ids(word_splits, row_markers))

    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        symbols = self._kernel.segment_words(self._tokens)
        word_splits = find_word_splits(symbols)
        is_token = take(symbols, word_splits[:-1] + 1) >= FIRST_TOKEN
        # Such a word has `WORD_END`, the token and `FILLER`.
        indices = find_indices(tf.equal(compute_row_lengths(word_splits), 3) & is_token)
        return take(self._tokens, indices), take(self._token_ids, indices)

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        """Encodes words: [" teas"] -> the ids of " tea" and "s" """
        return self._symbols.convert_to_pieces(self._kernel.segment_words(words), with_spans)


def build_symbol_table(
    model: Unigram,
    ids: Mapping[str, int],
    share_spans: bool,
    token_ids: Sequence[int],
    pieces: Sequence[bytes],
    marker_ids: Mapping[bytes, int] | None = None,
) -> SymbolTable:
    """Builds the table in which symbol `FIRST_TOKEN + i` is `pieces[i]`, with `token_ids[i]`."""
    return SymbolTable(
        compute_fallback_ids(ids, model.unknown_id, model.byte_fallback),
        token_ids,
        list(map(len, pieces)),
        marker_ids=list((marker_ids or {}).values()),
        unknown_id=None if model.byte_fallback else model.unknown_id,
        fuse=True,
        share_spans=share_spans,
    )


def build_byte_scores(model: Unigram, bonus: float = 0.0) -> np.ndarray:
    """Returns the scores of the symbols below `FIRST_TOKEN`.

    An unknown character is scored on its first byte, with `bonus` added.
    """
    min_score = min(score for score in model.scores if score is not None)
    scores = np.full(FIRST_TOKEN, min_score - _UNKNOWN_PENALTY + bonus)
    scores[:FIRST_BYTE] = scores[FIRST_BYTE + 0x80 : FIRST_BYTE + 0xC0] = 0
    return scores


def _list_pieces(
    model: Unigram, tokens: Sequence[str]
) -> tuple[list[int], list[bytes], np.ndarray]:
    """Returns the id and the bytes of each non-empty token, and the scores of all symbols."""
    character_counts = np.fromiter(map(len, tokens), np.int32, len(tokens))
    token_ids = np.flatnonzero(character_counts)
    pieces = [token.encode().replace(b"\0", NUL_PLACEHOLDER) for token in tokens if token]
    scores = np.array(model.scores, np.float64) + CHARACTER_BONUS * character_counts
    byte_scores = build_byte_scores(model, CHARACTER_BONUS)
    return token_ids.tolist(), pieces, np.concatenate([byte_scores, scores[token_ids]])
