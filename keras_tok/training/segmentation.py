"""Runs a tokenizer's model on words that are already normalized and pre-tokenized."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_tok.ops.models.bpe.model import BPEModel
from keras_tok.ops.models.unigram.model import UnigramModel
from keras_tok.ops.models.word_encoder import WordModel
from keras_tok.ops.models.wordpiece import WordPieceModel
from keras_tok.spec import BPE, Model, TokenizerSpec, Unigram, WordPiece, byte_alphabet

_HASH_BITS = 22
_HASH_MULTIPLIER = np.uint32(2654435761)  # Knuth's multiplicative hash.


class Segmentation(NamedTuple):
    ids: np.ndarray
    row_splits: np.ndarray  # Word i has the tokens from row_splits[i] up to row_splits[i + 1].
    starts: np.ndarray | None = None  # In bytes from the start of the word, if requested.
    ends: np.ndarray | None = None


class Segmenter:
    """Segments a fixed list of words, with or without more tokens than `spec` has.

    A word is raw bytes for a byte-level model, and otherwise UTF-8 with ▁ for an escaped space.
    """

    def __init__(self, spec: TokenizerSpec, words: Sequence[bytes]) -> None:
        self._spec, self._words = spec, tf.constant(np.array(words, object), tf.string)
        # Building a model takes longer than running it, so it gets only the tokens that can occur.
        tokens = spec.list_model_tokens()
        can_occur = _find_possible_substrings(convert_tokens_to_words(spec, tokens), words)
        self._tokens = [token * keep for token, keep in zip(tokens, can_occur, strict=True)]

    def segment(
        self,
        new_tokens: Sequence[str] = (),
        new_scores: Sequence[float] = (),
        *,
        return_spans: bool = False,
    ) -> Segmentation:
        """Returns the ids of each word. Those of `new_tokens` start at the model's `token_count`.

        [b"teas"] -> the ids of "tea" and "##s", and the row splits [0, 2]
        """
        model, tokens = self._spec.model, [*self._tokens, *new_tokens]
        ids = np.arange(len(self._spec.vocabulary.tokens) + len(new_tokens))
        word_model: WordModel
        match model:
            case WordPiece():  # Its kernel stores every id, so the ids are compacted.
                ids = np.union1d(np.flatnonzero(list(map(bool, tokens))), model.unknown_id)
                unknown_id = int(ids.searchsorted(model.unknown_id))
                model = dataclasses.replace(model, unknown_id=unknown_id)
                word_model = WordPieceModel(model, [tokens[i] for i in ids.tolist()])
            case Unigram():
                model = dataclasses.replace(model, scores=(*model.scores, *new_scores))
                word_model = UnigramModel(model, tokens, self._spec.vocabulary.ids, False)
            case _:
                assert isinstance(model, BPE)
                assert not new_tokens  # They would need merges.
                word_model = BPEModel(model, tokens, self._spec.vocabulary.ids)
        pieces = word_model(self._words, return_spans)
        spans = (np.asarray(pieces.starts), np.asarray(pieces.ends)) if return_spans else ()
        return Segmentation(ids[pieces.ids.numpy()], pieces.row_splits.numpy(), *spans)


def get_affixes(model: Model) -> tuple[str, str]:
    """Returns the prefix of a token that continues a word, and the suffix of one that ends it."""
    if isinstance(model, WordPiece):
        return model.suffix_indicator, ""
    if isinstance(model, BPE):
        return model.continuing_subword_prefix, model.end_of_word_suffix
    return "", ""


def convert_tokens_to_words(spec: TokenizerSpec, tokens: Sequence[str]) -> list[bytes]:
    """Returns the bytes that each token covers in a word: ["##s"] -> [b"s"], ["Ġa"] -> [b" a"]."""
    if spec.byte_level:
        return byte_alphabet.decode_tokens(tokens)
    prefix, suffix = get_affixes(spec.model)
    if prefix or suffix:
        tokens = [token.removeprefix(prefix).removesuffix(suffix) for token in tokens]
    return list(map(str.encode, tokens))


def compute_offsets(items: Sequence[bytes] | Sequence[str]) -> np.ndarray:
    """Returns the start of each item once joined, and the end: ["ab", "c"] -> [0, 2, 3]."""
    return np.fromiter(itertools.accumulate(map(len, items), initial=0), np.int64, len(items) + 1)


def _find_possible_substrings(patterns: Sequence[bytes], words: Sequence[bytes]) -> list[bool]:
    """Returns False for patterns with a 4-gram that no word has. It never misses a substring."""
    is_present = np.zeros(2**_HASH_BITS, bool)
    is_present[_hash_four_grams(b"".join(words))] = True
    absent_before = np.cumsum(np.append(False, ~is_present[_hash_four_grams(b"".join(patterns))]))
    offsets = compute_offsets(patterns)
    starts, ends = offsets[:-1], np.maximum(offsets[:-1], offsets[1:] - 3)
    return (absent_before[starts] == absent_before[ends]).tolist()


def _hash_four_grams(data: bytes) -> np.ndarray:
    """Returns a hash of the four bytes from each offset."""
    four_grams = np.ndarray(len(data), np.uint32, data + bytes(4), strides=(1,))
    return (four_grams * _HASH_MULTIPLIER) >> (32 - _HASH_BITS)
