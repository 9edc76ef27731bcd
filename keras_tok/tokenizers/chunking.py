"""Runs the chunking op with a tokenizer's pipeline, on texts of any shape."""

import functools

import tensorflow as tf

from keras_tok.layers.tensors import AnyTensor, flatten
from keras_tok.ops.chunking import Chunker
from keras_tok.ops.core.arrays import build_ragged
from keras_tok.ops.core.text import replace_invalid_utf8
from keras_tok.tokenizers.pipeline import TokenizerPipeline


def chunk_texts(
    text: AnyTensor,
    max_tokens: tf.Tensor,
    overlap: tf.Tensor,
    *,
    pipeline: TokenizerPipeline,
    separators: tuple[str, ...],
    match_special: bool,
) -> dict[str, AnyTensor]:
    """Returns the chunks: "a b c", 2 -> `text` ["a b", "c"], `start` [0, 4], `end` [3, 5]"""
    rows, unflatten = flatten(text)
    encoding = pipeline.encode(
        rows, match_special=match_special, unit="char", word_ids=True, trims=False
    )
    count_tokens = functools.partial(pipeline.count, match_special=match_special)
    chunks = Chunker(
        replace_invalid_utf8(rows), encoding, count_tokens, max_tokens, overlap, separators
    ).compute_chunks()
    columns = {"text": chunks.texts, "start": chunks.starts, "end": chunks.ends}
    return {
        name: unflatten(build_ragged(column, chunks.row_splits)) for name, column in columns.items()
    }
