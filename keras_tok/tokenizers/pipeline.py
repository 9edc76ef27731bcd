"""Runs a tokenizer's ops on tensors, for the tokenizer layer and for the preprocessors."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_tok.layers.tensors import AnyTensor, flatten, flatten_rows
from keras_tok.layers.tracing import GraphCache, run_on_cpu
from keras_tok.ops import early_truncation
from keras_tok.ops.core.arrays import build_ragged, compute_row_lengths, repeat, take
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.decoder import Detokenizer
from keras_tok.ops.encoder import Encoder, needs_special_tokens
from keras_tok.ops.tasks.padding import PaddedBatch, Selection, count_special_tokens
from keras_tok.spec import TemplateItem, TokenizerSpec


class TokenizerPipeline(tf.Module):
    @run_on_cpu
    def __init__(self, spec: TokenizerSpec) -> None:
        super().__init__()
        self.spec, self._graph_cache = spec, GraphCache()
        with tf.init_scope():
            self._encoders = _build_encoders(spec, sample=False)
            has_sampling = spec.model.sampling_alpha is not None
            self._sampling_encoders = _build_encoders(spec, sample=True) if has_sampling else ()
            target_spec = spec.build_target_spec()
            self.target_pipeline = TokenizerPipeline(target_spec) if target_spec else None

    def encode(
        self,
        rows: tf.Tensor,
        *,
        match_special: bool,
        limit: int | None = None,
        compare_halves: bool = False,
        sample: bool = False,
        **options: Any,
    ) -> Encoding:
        """Tokenizes a one-axis tensor, with the options of `Encoder`.

        `limit` and `compare_halves` are as in `early_truncation.encode_prefixes`.
        """
        options["match_special"] = match_special
        encoder = self._select_encoder(match_special, sample)
        # This uses the static shape, since a branch in the graph would cost as much as it saves.
        options["whole_text"] = encoder.supports_whole_text and rows.shape[0] == 1

        def encode(rows: tf.Tensor) -> Encoding:
            # The encoder is traced once, however many graphs call it.
            return self._graph_cache.run(encoder.__call__, (rows,), options, sample)

        if limit is None or not self._supports_early_truncation:
            return encode(rows)
        return early_truncation.encode_prefixes(encode, rows, limit, compare_halves)

    def encode_words(self, sentences: tf.RaggedTensor, **options: Any) -> Encoding:
        """Tokenizes rows of words. Each word is read as if a space came before it."""
        by_word = self.encode(sentences.values, rows_are_words=True, **options)
        word_splits = tf.cast(sentences.row_splits, tf.int32)
        word_indices = tf.range(word_splits[-1]) - repeat(word_splits[:-1], word_splits)
        return by_word._replace(
            row_splits=take(by_word.row_splits, word_splits),
            word_ids=repeat(word_indices, by_word.row_splits),
        )

    def encode_continued(
        self,
        rows: tf.Tensor,
        continuations: tf.Tensor,
        *,
        match_special: bool,
        sample: bool = False,
    ) -> tuple[Encoding, tf.Tensor]:
        """Returns the tokens of each row and its continuation, and a mask of the continuation's."""
        encode = self._select_encoder(match_special, sample).encode_continued
        options = {"match_special": match_special}
        return self._graph_cache.run(encode, (rows, continuations), options, sample)

    def encode_parts(
        self, parts: tf.RaggedTensor, is_trusted: tf.Tensor, sample: bool = False
    ) -> tuple[Encoding, tf.Tensor, tf.Tensor]:
        """Returns the tokens of each row of parts, and the first and last part of each token."""
        encode = self._select_encoder(match_special=False, sample=sample).encode_parts
        return self._graph_cache.run(encode, (parts, is_trusted), {}, sample)

    def tokenize(
        self,
        text: AnyTensor,
        items: Sequence[TemplateItem],
        padding_id: int,
        *,
        length: int | None,
        unit: str | None = None,
        word_ids: bool = False,
        is_split_into_words: bool = False,
        **options: Any,
    ) -> tuple[AnyTensor, ...]:
        """Returns the ids in the template `items`, then offsets and word ids if requested.

        With `is_split_into_words`, the last axis of `text` holds words. `options` are those of
        `encode`.
        """
        if is_split_into_words:
            sentences, unflatten = flatten_rows(text)
            encoding = self.encode_words(sentences, **options)
        else:
            rows, unflatten = flatten(text)
            encoding = self.encode(rows, limit=length, unit=unit, word_ids=word_ids, **options)
        extras = [(encoding.starts, 0), (encoding.ends, 0)] if unit else []
        extras += [(encoding.word_ids, -1)] if word_ids else []

        if length is None and not count_special_tokens(items):
            results = [
                build_ragged(flat, encoding.row_splits)
                for flat in (encoding.ids, *(e[0] for e in extras))
            ]
        else:
            selection = Selection.from_row_splits(encoding.row_splits)
            if length is not None:
                selection = selection.keep_first(length - count_special_tokens(items))
            batch = PaddedBatch(items, [selection], length, "right" if length else None)
            results = [batch.build_token_ids(encoding.ids, padding_id)]
            results += [batch.gather_values(*extra) for extra in extras]
        return tuple(map(unflatten, results))

    def tokenize_dense(
        self,
        text: AnyTensor,
        items: Sequence[TemplateItem],
        padding_id: int,
        *,
        length: int | None,
        **options: Any,
    ) -> tuple[AnyTensor, AnyTensor]:
        """Returns the ids, padded to `length` or to the longest row, and each row's token count."""
        rows, unflatten = flatten(text)
        encoding = self.encode(rows, limit=length, **options)
        selection = Selection.from_row_splits(encoding.row_splits).keep_first(
            length and length - count_special_tokens(items)
        )
        ids = PaddedBatch(items, [selection], length, "right").build_token_ids(
            encoding.ids, padding_id
        )
        return unflatten(ids), unflatten(selection.counts + count_special_tokens(items))

    def count(self, text: AnyTensor, *, match_special: bool) -> AnyTensor:
        rows, unflatten = flatten(text)
        return unflatten(
            compute_row_lengths(self.encode(rows, match_special=match_special).row_splits)
        )

    def decode(
        self, ids: AnyTensor, *, skipped_ids: tuple[int, ...], skip_invalid: bool
    ) -> AnyTensor:
        """Returns the text of each innermost row of ids."""
        rows, unflatten = flatten_rows(ids)
        row_splits = tf.cast(rows.row_splits, tf.int32)
        return unflatten(
            self.decoder(
                rows.values, row_splits, skipped_ids=skipped_ids, skip_invalid=skip_invalid
            )
        )

    @functools.cached_property
    @run_on_cpu
    def decoder(self) -> Detokenizer:
        with tf.init_scope():
            return Detokenizer(self.spec)

    def _select_encoder(self, match_special: bool, sample: bool) -> Encoder:
        return (self._sampling_encoders if sample else self._encoders)[match_special]

    @functools.cached_property
    def _supports_early_truncation(self) -> bool:
        return early_truncation.supports_early_truncation(self.spec)


def _build_encoders(spec: TokenizerSpec, sample: bool) -> tuple[Encoder, Encoder]:
    """Returns the encoders for `match_special=False` and `True`, which are usually the same."""
    encoder = Encoder(spec, sample=sample)
    if needs_special_tokens(spec):
        return encoder, Encoder(spec, with_special=True, sample=sample)
    return encoder, encoder
