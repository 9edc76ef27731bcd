"""The WordPiece model for separate words, on tensorflow-text's fast kernel."""

import reprlib
from collections.abc import Sequence

import tensorflow as tf
import tensorflow_text

from keras_tok.ops.core.arrays import find_indices, put, select, take
from keras_tok.ops.core.reserved_bytes import (
    DC1_PLACEHOLDER,
    NUL_PLACEHOLDER,
    SEPARATOR,
    UNMATCHABLE,
)
from keras_tok.ops.models.word_encoder import Pieces
from keras_tok.spec import WordPiece

_MAX_TOKEN_BYTES = 256  # The kernel's limit.
# Replaces the characters that the kernel does not support, in tokens and in text.
ESCAPES = {
    0x00: NUL_PLACEHOLDER.decode(errors="surrogateescape"),
    0x11: DC1_PLACEHOLDER.decode(errors="surrogateescape"),
}


class WordPieceModel(tf.Module):
    """Encodes words. A subclass that also encodes whole texts passes `markers`."""

    def __init__(
        self, model: WordPiece, tokens: Sequence[str], markers: Sequence[bytes] = ()
    ) -> None:
        super().__init__()
        self._max_word_characters = model.max_word_characters
        kernel_tokens = _list_kernel_tokens(model, tokens)
        self._kernel = tensorflow_text.FastWordpieceTokenizer(
            [*kernel_tokens, *markers],
            suffix_indicator=model.suffix_indicator,
            max_bytes_per_word=4 * model.max_word_characters,
            unknown_token=kernel_tokens[model.unknown_id],
            no_pretokenization=not markers,
        )
        ids = [
            token_id
            for token_id, token in enumerate(tokens)
            if len(token) <= model.max_word_characters
            and not kernel_tokens[token_id].startswith(UNMATCHABLE)
        ]
        self._single_token_words = tf.constant(
            [kernel_tokens[token_id] for token_id in ids], tf.string
        )
        self._single_token_ids = tf.constant(ids, tf.int32)

    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self._single_token_words, self._single_token_ids

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        """Encodes words: ["teas"] -> the ids of "tea" and "##s" """
        # The kernel's limit is in bytes. Count characters only in words that may be too long.
        byte_counts = tf.strings.length(words)
        candidates = find_indices(byte_counts > self._max_word_characters)
        character_counts = tf.strings.length(take(words, candidates), "UTF8_CHAR")
        too_long = select(candidates, character_counts > self._max_word_characters)
        words = put(words, too_long, tf.fill(tf.shape(too_long), SEPARATOR))
        ids, starts, ends = self._kernel.tokenize_with_offsets(words)
        ids, row_splits = tf.cast(ids.values, tf.int32), tf.cast(ids.row_splits, tf.int32)
        if not with_spans:
            return Pieces(ids, row_splits)
        ends = put(
            tf.cast(ends.values, tf.int32), take(row_splits, too_long), take(byte_counts, too_long)
        )
        return Pieces(ids, row_splits, tf.cast(starts.values, tf.int32), ends)


def _list_kernel_tokens(model: WordPiece, tokens: Sequence[str]) -> list[bytes]:
    """Encodes `tokens`. The kernel requires a distinct token for every id, even an unused one."""
    return [
        _escape_token(token) if _is_matchable(token, model) else UNMATCHABLE + b"%d" % token_id
        for token_id, token in enumerate(tokens)
    ]


def _escape_token(token: str) -> bytes:
    return token.encode().replace(b"\0", NUL_PLACEHOLDER).replace(b"\x11", DC1_PLACEHOLDER)


def _is_matchable(token: str, model: WordPiece) -> bool:
    text = token.removeprefix(model.suffix_indicator)
    if not token or len(text) > model.max_word_characters:
        return False
    if (byte_count := len(text.encode())) > _MAX_TOKEN_BYTES:
        raise ValueError(
            f"The token {reprlib.repr(token)} has {byte_count} bytes, but WordPiece takes at most "
            f"{_MAX_TOKEN_BYTES}. Make it an added token."
        )
    return True
