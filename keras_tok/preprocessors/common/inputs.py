"""Parses the texts, pairs, labels and weights that a preprocessor is called with."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_tok.layers.tensors import (
    AnyTensor,
    convert_to_integers,
    convert_to_tensor,
    convert_to_text,
    flatten,
    flatten_rows,
    is_text,
)
from keras_tok.ops.core.control_flow import assert_condition

type Texts = tuple[AnyTensor, ...]  # One tensor of texts, or the two halves of pairs.


class CallInputs(NamedTuple):
    sequences: tuple[Any, ...]  # One batch, or the two halves of pairs.
    y: Any
    sample_weight: Any


def unpack_element(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Converts the arguments of Grain's `map` and `random_map` to those of `tf.data`'s `map`.

    Grain passes a labelled element as one tuple, and `random_map` a NumPy generator after it. The
    generator becomes `seed`.

    (("tea", 1), generator) -> ("tea", 1), {"seed": generator}
    """
    if len(args) > 1 and isinstance(args[-1], np.random.Generator):
        if kwargs.get("seed") is not None:
            raise TypeError(
                f"Received a generator and seed={kwargs['seed']!r}. Expected only one of them."
            )
        args, kwargs = args[:-1], kwargs | {"seed": args[-1]}
    match args:
        case (tuple((first, *_, last)) as element,) if _is_label(last) and not _is_label(first):
            return element, kwargs
    return args, kwargs


def _is_label(value: Any) -> bool:
    """Whether `value` holds Python or NumPy numbers. NaN is a missing text, as in pandas."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.size > 0 and not np.isnan(value).any()
    if isinstance(value, list | tuple):
        return not is_text(value) and any(map(_is_label, value))
    return isinstance(value, numbers.Real | np.bool_) and not math.isnan(value)


def parse_inputs(
    x: Any,
    *rest: Any,
    y: Any = None,
    sample_weight: Any = None,
    is_second: Callable[[Any], bool] = lambda value: False,
    is_pair: Callable[[Any], bool] = lambda value: isinstance(value, tuple) and len(value) == 2,
) -> CallInputs:
    """Separates the texts or conversations of a call from its labels and weights.

    A pair is `(a, b)`, a list of such tuples, or `a, b` as `dataset.map` passes a flat tuple.

    Args:
        x: The first argument.
        *rest: The other positional arguments.
        y: The labels, unless `rest` has them.
        sample_weight: The weights, unless `rest` has them.
        is_second: Whether `rest[0]` completes a pair, as opposed to being the labels.
        is_pair: Whether a value is a pair, as opposed to one sequence.
    """
    if isinstance(x, list) and x and all(map(is_pair, x)):
        sequences = tuple(map(list, zip(*x, strict=True)))
    elif is_pair(x):
        sequences = x
    elif rest and rest[0] is not None and is_second(rest[0]):
        sequences, rest = (x, rest[0]), rest[1:]
    else:
        sequences = (x,)
    keywords = [y, sample_weight]
    if len(rest) > len(keywords) or any(value is not None for value in keywords[: len(rest)]):
        raise TypeError(
            f"Received {len(rest)} positional arguments after the text. Expected at most `y` and "
            "`sample_weight`, each passed once."
        )
    return CallInputs(sequences, *rest, *keywords[len(rest) :])


def parse_pairs(x: Any, *rest: Any, y: Any = None, sample_weight: Any = None) -> CallInputs:
    """Like `parse_inputs`, for a layer that takes only pairs."""
    inputs = parse_inputs(x, *rest, y=y, sample_weight=sample_weight, is_second=lambda value: True)
    if len(inputs.sequences) != 2:
        (text,) = convert_texts(inputs.sequences)
        raise ValueError(
            f"Expected a pair of texts, but received one text of shape {text.shape}. Pass a tuple "
            "`(first_texts, second_texts)`."
        )
    return inputs


def convert_texts(sequences: tuple[Any, ...]) -> Texts:
    """Converts the sequences from `parse_inputs` to string tensors."""
    match sequences:
        case (tuple() as items,) if len(items) != 1:
            raise ValueError(
                f"A tuple is read as a pair of texts, but this one has {len(items)} items. Pass a "
                "batch as a list."
            )
        case (tuple() as items,):
            sequences = items
    return tuple(map(convert_to_text, sequences))


def convert_weights(sample_weight: Any) -> AnyTensor | None:
    return None if sample_weight is None else tf.cast(convert_to_tensor(sample_weight), tf.float32)


def scale_weights(weights: tf.Tensor, sample_weight: AnyTensor | None) -> tf.Tensor:
    """Scales each row by its example's weight: [[1, 0], [1, 1]], [0, 2] -> [[0, 0], [2, 2]]"""
    if sample_weight is None:
        return weights
    rows = tf.range(tf.shape(weights)[0])
    scale = flatten_matching(sample_weight, "sample weights", rows, "examples")
    return tf.ensure_shape(weights * scale[:, None], weights.shape)


def read_features(features: Any, *names: str) -> tuple[AnyTensor, ...]:
    """Returns the named features as integer tensors."""
    if not isinstance(features, Mapping) or not all(name in features for name in names):
        received = list(features) if isinstance(features, Mapping) else type(features).__name__
        raise ValueError(
            f"Expected features with {', '.join(names)}, but received {received}. Pass the dict "
            "that the preprocessor returned, without its labels."
        )
    return tuple(convert_to_integers(features[name], name) for name in names)


def assert_ids_in_range(ids: tf.Tensor, vocabulary_size: int) -> tf.Tensor:
    """Returns `ids`, and asserts that each is from 0 to `vocabulary_size - 1`."""
    values = tf.cast(ids, tf.int64)
    lowest, highest = tf.reduce_min(values), tf.reduce_max(values)
    return assert_condition(
        ids,
        (lowest >= 0) & (highest < vocabulary_size),
        *("Received ids from ", lowest, " to ", highest),
        f", but the vocabulary has size {vocabulary_size}. Use the ids' own tokenizer.",
    )


def flatten_texts(texts: Texts) -> tuple[list[tf.Tensor], Callable[[AnyTensor], AnyTensor]]:
    """Like `flatten`, for one or two texts. One with fewer axes is repeated along the other's.

    ["q"], [["a", "b"]] -> ["q", "q"], ["a", "b"]
    """
    first, *others = _broadcast_texts(texts)
    rows, unflatten = flatten(first)
    second_rows = [
        flatten_matching(second, "second texts", first, "first texts") for second in others
    ]
    return [rows, *second_rows], unflatten


def flatten_matching(
    values: AnyTensor, values_name: str, items: AnyTensor, items_name: str
) -> tf.Tensor:
    """Returns `values` in one axis, and asserts that there is one for each of `items`."""
    flat_values = flatten(values)[0]
    counts = tf.size(flat_values), tf.size(flatten(items)[0])
    is_matching = tf.equal(*counts)
    if min(values.shape.rank, items.shape.rank) > 1:
        value_splits, item_splits = (
            flatten_rows(nested)[0].row_splits for nested in (values, items)
        )
        is_matching &= tf.reduce_all(
            tf.equal(value_splits[: tf.size(item_splits)], item_splits[: tf.size(value_splits)])
        )
    return assert_condition(
        flat_values,
        is_matching,
        *("Received ", counts[0], f" {values_name} for ", counts[1], f" {items_name}. "),
        "Expected one for each, in rows of the same lengths.",
    )


def _broadcast_texts(texts: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
    lower_rank, higher_rank = (pick(texts, key=lambda text: text.shape.rank) for pick in (min, max))
    missing_axis_count = higher_rank.shape.rank - lower_rank.shape.rank
    if not missing_axis_count:
        return texts
    # Joining with empty strings broadcasts, and unlike `tf.broadcast_to` it takes ragged tensors.
    repeated = lower_rank[(..., *[None] * missing_axis_count)] + tf.strings.substr(
        higher_rank, 0, 0
    )
    return (repeated, higher_rank) if lower_rank is texts[0] else (higher_rank, repeated)
