"""Steps that the preprocessors of all generative models share."""

import itertools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_tok.arguments import check_integer, check_length
from keras_tok.layers.tensors import AnyTensor, flatten_rows
from keras_tok.preprocessors.common.inputs import read_features
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.pipeline import TokenizerPipeline


def read_generated(generated: Any, prefix: str = "") -> tuple[AnyTensor, AnyTensor | None]:
    """Returns the ids and any padding mask, from bare ids or from features named with `prefix`."""
    ids_name, mask_name = f"{prefix}token_ids", f"{prefix}padding_mask"
    features = generated if isinstance(generated, Mapping) else {ids_name: generated}
    (ids,) = read_features(features, ids_name)
    return ids, read_features(features, mask_name)[0] if mask_name in features else None


def decode_generated(
    ids: AnyTensor, mask: AnyTensor | None, *, pipeline: TokenizerPipeline, **options: Any
) -> AnyTensor:
    """Returns the text of the ids where `mask` is true. `options` are those of `decode`."""
    rows, unflatten = flatten_rows(ids)
    if mask is not None:
        rows = tf.ragged.boolean_mask(rows, tf.cast(flatten_rows(mask)[0], tf.bool))
    return unflatten(pipeline.decode(rows, **options))


def resolve_prompt_length(override: int | None, default: int | None, minimum: int) -> int | None:
    length = check_length("sequence_length", default if override is None else override)
    return check_integer("sequence_length", length, minimum=minimum, optional=True)


def find_prompt_padding_id(tokenizer: Tokenizer) -> int:
    """Returns `pad_token_id`, unless that is None or `end_token_id`, which stops generation."""
    if tokenizer.pad_token_id not in (None, tokenizer.end_token_id):
        return tokenizer.padding_id
    reserved_ids = {tokenizer.end_token_id, *tokenizer.special_token_ids}
    return next(token_id for token_id in itertools.count() if token_id not in reserved_ids)
