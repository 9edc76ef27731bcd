"""Reads a dataset of documents, as text or as ids, and packs it for a denoising objective."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from keras_tok.layers.tensors import AnyTensor, flatten, flatten_rows
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import Example
from keras_tok.ops.core.arrays import (
    build_ranges,
    compute_row_splits,
    is_run_start,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.batching import batch_by_bytes
from keras_tok.ops.tasks.documents import DocumentTokens, convert_rows_to_encoding, join_documents
from keras_tok.ops.tasks.packing import TokenRows, split_into_rows
from keras_tok.ops.tasks.padding import Selection
from keras_tok.ops.token_texts import find_continuation_tokens
from keras_tok.preprocessors.common.inputs import assert_ids_in_range
from keras_tok.preprocessors.common.seeds import mix_seed
from keras_tok.tokenizers.base import Tokenizer

_TOKENS_PER_BATCH = 2**15  # Rows are masked in batches, which amortizes the cost of each op.


def is_text_spec(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec) and spec.dtype == tf.string


def batch_documents(
    dataset: tf.data.Dataset, options: Mapping[str, Any], alternative: str = ""
) -> tf.data.Dataset:
    """Returns batches of bounded size from a dataset of strings or of ids, batched or not.

    `options` are the encoder's. `alternative` describes other elements that the caller takes.
    """
    spec: Any = getattr(dataset, "element_spec", type(dataset).__name__)
    is_tensor = isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec)
    has_ids = is_tensor and spec.dtype.is_integer and spec.shape.rank
    if not (has_ids or is_text_spec(spec)):
        raise TypeError(
            f"Expected a dataset of strings, {alternative}or of each document's ids, but received "
            f"{spec}. Create one with `tf.data.Dataset.from_tensor_slices`, or select the text "
            "with `map`."
        )
    if has_ids and options.get("sample"):
        raise ValueError(
            "Received training=True and a dataset of ids, which cannot be sampled. Pass the "
            "strings, or leave `training` out."
        )
    return batch_by_bytes(dataset, is_batched=spec.shape.rank != (1 if has_ids else 0))


def encode_documents(tokenizer: Tokenizer, batch: AnyTensor, **options: Any) -> Encoding:
    """Returns the tokens of a batch from `batch_documents`. For ids, `options` do not apply."""
    if batch.dtype == tf.string:
        return tokenizer._pipeline.encode(flatten(batch)[0], **options)
    rows, _ = flatten_rows(batch)
    ids = tf.cast(assert_ids_in_range(rows.values, tokenizer.vocabulary_size()), tf.int32)
    tokens = Selection.from_row_splits(tf.cast(rows.row_splits, tf.int32))

    def has_id(indices: tf.Tensor, token_id: int | None) -> tf.Tensor:
        return (tokens.counts > 0) & tf.equal(take(tf.pad(ids, [[1, 1]]), indices + 1), token_id)

    if tokenizer.pad_token_id not in (
        None,
        tokenizer.end_token_id,
        tokenizer._spec.model.unknown_id,
    ):
        ids = assert_condition(
            ids,
            ~tf.reduce_any(has_id(tokens.starts + tokens.counts - 1, tokenizer.pad_token_id)),
            f"Received a document that ends with the padding id {tokenizer.pad_token_id}. Expected "
            "unpadded ids, as from a tokenizer with sequence_length=None.",
        )
    # The preprocessor adds its own start and end tokens.
    if tokenizer.add_bos:
        tokens = tokens.skip(tf.cast(has_id(tokens.starts, tokenizer.start_token_id), tf.int32))
    if tokenizer.add_eos:
        has_end = has_id(tokens.starts + tokens.counts - 1, tokenizer.end_token_id)
        tokens = tokens.keep_first(tokens.counts - tf.cast(has_end, tf.int32))
    indices, _ = build_ranges(tokens.starts, tokens.starts + tokens.counts)
    return Encoding(take(ids, indices), compute_row_splits(tokens.counts))


def pack_documents(
    dataset: tf.data.Dataset,
    tokenizer: Tokenizer,
    build_examples: Callable[[Encoding, tf.Tensor], Example],
    *,
    token_budget: int,
    seed: int | None,
    word_ids: bool = False,
    **options: Any,
) -> tf.data.Dataset:
    """Returns an example for each `token_budget` tokens of the joined documents.

    Args:
        dataset: Strings or ids.
        tokenizer: The tokenizer of both.
        build_examples: Takes the tokens of a batch of rows and a stateless seed.
        token_budget: The number of tokens in a row, without its template's.
        seed: The seed of the dataset that supplies those seeds. It is part of a checkpoint.
        word_ids: Whether `build_examples` reads word ids.
        **options: Those of the encoder.
    """

    @disable_autograph
    def join_batch(batch: AnyTensor) -> DocumentTokens:
        documents = encode_documents(tokenizer, batch, word_ids=word_ids, **options)
        if not word_ids:
            is_word_start = tf.ones_like(documents.ids, tf.bool)
        elif documents.word_ids is None:
            is_word_start = take(~find_continuation_tokens(tokenizer._spec), documents.ids)
        else:
            is_word_start = is_run_start(documents.word_ids)
        return join_documents(documents, is_word_start, _find_separator_id(tokenizer))

    @disable_autograph
    def build_batch(rows: TokenRows[DocumentTokens], batch_seed: tf.Tensor) -> Example:
        encoding = convert_rows_to_encoding(rows)
        return build_examples(encoding, mix_seed(encoding.ids, batch_seed, 0))

    tokens = batch_documents(dataset, options).map(join_batch, num_parallel_calls=tf.data.AUTOTUNE)
    batches = split_into_rows(tokens, token_budget).batch(max(_TOKENS_PER_BATCH // token_budget, 1))
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    seeded_batches = tf.data.Dataset.zip(batches, seeds)
    return seeded_batches.map(build_batch, num_parallel_calls=tf.data.AUTOTUNE).unbatch()


def _find_separator_id(tokenizer: Tokenizer) -> int | None:
    """Returns the token that follows a text in the template, or else the end token."""
    template = tokenizer._spec.template.single
    text_position = [item.text_index for item in template].index(0)
    return next((item.token_id for item in template[text_position + 1 :]), tokenizer.end_token_id)
