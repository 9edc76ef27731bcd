"""Encodes a text by splitting it into words, and running a model on those."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, Protocol

import tensorflow as tf

from keras_tok.ops import offsets
from keras_tok.ops.core.arrays import build_ranges, find_indices, interleave, repeat, splice, take
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.ops.core.text import ROW_MARKER, Text
from keras_tok.ops.models.word_cache import WordCache
from keras_tok.ops.pre_tokenizers.fast_paths import FragmentPreTokenizer
from keras_tok.ops.pre_tokenizers.words import Words

type Reuse = Literal["never", "in_batch", "across_batches"]


class Pieces(NamedTuple):
    """The concatenated tokens of a list of words."""

    ids: tf.Tensor
    row_splits: tf.Tensor  # Word i has the tokens in [row_splits[i], row_splits[i + 1]).
    starts: tf.Tensor | None = None  # Byte offsets within the word, if requested.
    ends: tf.Tensor | None = None


class WordModel(Protocol):
    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the words that are encoded as a single token, and their ids."""

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces: ...


class WordEncoder(tf.Module):
    """Looks up each word in a table, and runs the model on the words that are missing.

    `marker_ids` maps markers to token ids. `reuse` is where the model's result for a word is
    reused. A cache across batches is faster only for BPE.
    """

    def __init__(
        self,
        split: Callable[[Text], tuple[Text, Words]],
        model: WordModel,
        marker_ids: Mapping[bytes, int],
        reuse: Reuse,
    ) -> None:
        super().__init__()
        self._split, self._model, self._reuse = split, model, reuse
        words, ids = model.get_single_token_words()
        self._ids = build_lookup_table(
            tf.concat([words, list(marker_ids)], 0), tf.concat([ids, list(marker_ids.values())], 0)
        )
        self._cache = WordCache(self._ids.resource_handle) if reuse == "across_batches" else None

    def __call__(self, text: Text, with_spans: bool, with_word_ids: bool) -> tuple[Text, Encoding]:
        """Encodes the rows "hot teas" and "" -> ids of "hot", "tea", "s", splits [0, 3, 3]"""
        text, words = self._split(text)
        ids = self._ids.lookup(words.strings)
        miss_indices = find_indices(ids < 0)
        missed_words = take(words.strings, miss_indices)
        marker_indices = find_indices(tf.equal(missed_words, ROW_MARKER))
        if self._reuse == "never":
            model_words, model_indices = missed_words, tf.range(tf.size(missed_words))
        else:
            model_words, model_indices = tf.unique(missed_words)
        # A row marker is replaced by "", which has no tokens.
        model_words = tf.where(tf.equal(model_words, ROW_MARKER), b"", model_words)
        pieces = self._run_model(model_words, with_spans)

        def splice_misses(
            hit_values: tf.Tensor, miss_values: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor]:
            return splice(
                hit_values,
                miss_indices,
                miss_indices + 1,
                miss_values,
                pieces.row_splits,
                model_indices,
            )

        # Runs of table hits alternate with misses. Each table hit is one token.
        all_ids, run_splits = splice_misses(ids, pieces.ids)
        encoding = Encoding(all_ids, take(run_splits, 2 * marker_indices + 1))
        if with_word_ids:
            word_splits, _ = build_ranges(run_splits[::2], run_splits[1::2] + 1)
            has_fragments = isinstance(self._split, FragmentPreTokenizer)
            is_start = offsets.is_spaced_word_start(text, words) if has_fragments else None
            row_markers = take(miss_indices, marker_indices)
            word_ids = offsets.compute_word_ids(word_splits, row_markers, is_start)
            encoding = encoding._replace(word_ids=word_ids)
        if with_spans:
            # The model's spans are relative to the start of each word.
            shifts = interleave(tf.zeros_like(miss_indices), take(words.starts, miss_indices))
            shifts = repeat(tf.concat([shifts, [0]], 0), run_splits)
            starts, _ = splice_misses(words.starts, pieces.starts)
            ends, _ = splice_misses(words.starts + tf.strings.length(words.strings), pieces.ends)
            encoding = encoding._replace(starts=starts + shifts, ends=ends + shifts)
        return text, encoding

    def _run_model(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        if with_spans or not self._cache:
            return self._model(words, with_spans)
        return Pieces(*self._cache(words, lambda misses: self._model(misses, False)[:2]))
