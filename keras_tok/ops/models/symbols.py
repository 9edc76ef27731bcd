"""Maps the internal symbols of BPE and Unigram to token ids.

Both models renumber their tokens: symbol 0 ends a word, the next 256 are the bytes, and the tokens
follow. A character without a token is thus output as its bytes, which this module handles for both.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import (
    compute_row_splits,
    find_indices,
    repeat,
    search_sorted,
    select,
    shift_right,
    splice,
    take,
)
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.reserved_bytes import PLACEHOLDER, SCORE_RESET
from keras_tok.ops.core.text import MARKER_SIZE
from keras_tok.ops.models.word_encoder import Pieces

WORD_END, FIRST_BYTE, FIRST_TOKEN = 0, 1, 257
# These symbols have the length 0, and produce no token.
FILLER, FRAGMENT_END = (FIRST_BYTE + ord(byte) for byte in (PLACEHOLDER, SCORE_RESET))
# A symbol with a negative id produces no token.
_DROPPED_ID, _WORD_END_ID, ROW_MARKER_ID = -1, -2, -3
UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]


def compute_fallback_ids(
    ids: Mapping[str, int], unknown_id: int | None, byte_fallback: bool
) -> list[int]:
    """Returns the id of each byte of a character without a token. An id of -1 drops the byte."""
    default_id = _DROPPED_ID if unknown_id is None else unknown_id
    if not byte_fallback:
        return [default_id] * 256
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    for byte in UTF8_BYTES:
        if byte_tokens[byte] not in ids and not (byte < 0x80 and chr(byte) in ids):
            raise ValueError(
                f"byte_fallback=True requires a token for each byte, but {byte_tokens[byte]} is "
                "not in the vocabulary. Add the byte tokens, or disable byte fallback."
            )
    return [ids.get(token, default_id) for token in byte_tokens]


class SymbolTable:
    """Stores the token id and the byte length of every symbol. Markers follow the tokens.

    Bytes that map to `unknown_id` become one token per run if `fuse` is set, or else one token per
    character. With `share_spans`, each byte token in a run has the span of the whole run.
    """

    def __init__(
        self,
        byte_ids: Sequence[int],
        token_ids: Sequence[int],
        token_lengths: Sequence[int],
        *,
        marker_ids: Sequence[int] = (),
        unknown_id: int | None = None,
        fuse: bool = False,
        share_spans: bool = False,
    ) -> None:
        ids = np.array([_WORD_END_ID, *byte_ids, *token_ids, *marker_ids], np.int32)
        lengths = np.array(
            [*[1] * FIRST_TOKEN, *token_lengths, *[MARKER_SIZE] * len(marker_ids)], np.int32
        )
        ids[[FILLER, FRAGMENT_END]], lengths[[WORD_END, FILLER, FRAGMENT_END]] = _DROPPED_ID, 0
        self._ids, self._lengths = tf.constant(ids), tf.constant(lengths)
        has_unknown = any(byte_ids[byte] == unknown_id for byte in UTF8_BYTES)
        self._unknown_id = unknown_id if has_unknown else None
        # An unknown token that was matched as an added token is not part of a run.
        self._first_marker = FIRST_TOKEN + len(token_ids) if unknown_id in marker_ids else None
        self._fuse, self._share_spans = fuse, share_spans

    def compute_byte_splits(self, symbols: tf.Tensor) -> tf.Tensor:
        """Returns each symbol's byte offset in the concatenated words, then the total length."""
        return compute_row_splits(take(self._lengths, symbols))

    def convert_to_encoding(self, symbols: tf.Tensor, with_spans: bool) -> Encoding:
        """Converts the symbols of a whole text to tokens. Spans are offsets into that text."""
        return self._convert_symbols(symbols, ROW_MARKER_ID, with_spans)

    def convert_to_pieces(self, symbols: tf.Tensor, with_spans: bool) -> Pieces:
        """Converts symbols to pieces. `WORD_END` must precede the first word and follow each."""
        ids, row_splits, starts, ends, _ = self._convert_symbols(symbols, _WORD_END_ID, with_spans)
        if not with_spans:
            return Pieces(ids, row_splits)
        byte_splits = take(self.compute_byte_splits(symbols), find_word_splits(symbols))
        word_starts = repeat(byte_splits[:-1], row_splits)
        return Pieces(ids, row_splits, starts - word_starts, ends - word_starts)

    def _convert_symbols(self, symbols: tf.Tensor, delimiter_id: int, with_spans: bool) -> Encoding:
        """Returns the tokens, in rows that end at each symbol with the id `delimiter_id`."""
        ids = take(self._ids, symbols)
        is_token, is_continuation = ids >= 0, self._find_continuations(symbols, ids)
        if is_continuation is not None:
            is_token &= ~is_continuation
        token_indices = tf.where(is_token)
        row_splits = search_sorted(token_indices, tf.where(tf.equal(ids, delimiter_id)))
        encoding = Encoding(tf.gather_nd(ids, token_indices), row_splits)
        if not with_spans:
            return encoding

        if self._share_spans and is_continuation is None:
            is_continuation = _is_run_continuation(is_token & (symbols < FIRST_TOKEN))
        byte_splits, end_indices = self.compute_byte_splits(symbols), token_indices + 1
        if is_continuation is not None:
            byte_splits = select(byte_splits, tf.concat([~is_continuation, [True]], 0))
            span_counts = tf.cumsum(tf.cast(~is_continuation, tf.int32))
            end_indices = tf.gather_nd(span_counts, token_indices)[:, None]
        return encoding._replace(
            starts=tf.gather_nd(byte_splits, end_indices - 1),
            ends=tf.gather_nd(byte_splits, end_indices),
        )

    def _find_continuations(self, symbols: tf.Tensor, ids: tf.Tensor) -> tf.Tensor | None:
        """Marks the symbols that are part of the preceding token. Returns None if none can be."""
        if self._unknown_id is None:
            return None
        if not self._fuse:
            return (symbols >= FIRST_BYTE + 0x80) & (symbols < FIRST_BYTE + 0xC0)
        is_unknown = tf.equal(ids, self._unknown_id)
        if self._first_marker is not None:
            is_unknown &= symbols < self._first_marker
        return _is_run_continuation(is_unknown)


def join_words(words: tf.Tensor, word_end: bytes) -> tf.Tensor:
    """Joins at least one word: ["ab", "c"], "|" -> "|ab|c|" """
    return tf.strings.join(["", tf.strings.reduce_join(words, 0, separator=word_end), ""], word_end)


def find_word_splits(symbols: tf.Tensor) -> tf.Tensor:
    """Finds the `WORD_END` that precedes each word: [0, 7, 8, 0, 9, 0] -> [0, 3, 5]"""
    return find_indices(tf.equal(symbols, WORD_END))


def replace_words(
    symbols: tf.Tensor, word_indices: tf.Tensor, replacements: tf.Tensor
) -> tf.Tensor:
    """Replaces the symbols of the words at `word_indices`.

    [0, 7, 8, 0, 9, 0], [1], replacements [0, 5, 6, 0] -> [0, 7, 8, 0, 5, 6, 0]
    """
    row_splits = find_word_splits(symbols)
    spans = take(row_splits, word_indices), take(row_splits, word_indices + 1)
    return splice(
        symbols,
        *spans,
        replacements,
        find_word_splits(replacements),
        tf.range(tf.size(word_indices)),
    )[0]


def _is_run_continuation(mask: tf.Tensor) -> tf.Tensor:
    """Marks each True that follows a True: [F, T, T, F] -> [F, F, T, F]"""
    return mask & shift_right(mask)
