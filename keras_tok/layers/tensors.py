"""Converts callers' inputs to tensors, and result tensors to the form of those inputs."""

import itertools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

type AnyTensor = tf.Tensor | tf.RaggedTensor

_PLAIN_TYPES = {str, bytes, int, float, list, tuple}
_decode = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)


def is_tf_tensor(value: Any) -> bool:
    return type(value) not in _PLAIN_TYPES and isinstance(value, tf.Tensor | tf.RaggedTensor)


def convert_to_text(value: Any) -> AnyTensor:
    """Converts nested strings to a string tensor, ragged if its rows differ in length."""
    if isinstance(value, str | bytes):
        return tf.constant(_encode_string(value))
    if not is_tf_tensor(value):
        value = _convert_nested_to_tensor(value, tf.string, _encode_string)
    if value.dtype != tf.string:
        raise TypeError(
            f"Expected text, but received a tensor of {value.dtype.name}. Pass strings; "
            "`tf.strings.as_string` turns numbers into text, and `detokenize` reads ids."
        )
    return _check_rank_is_known(value)


def convert_to_integers(value: Any, description: str = "token ids") -> AnyTensor:
    """Converts nested integers to an integer tensor, ragged if its rows differ in length."""

    def convert_integer(item: Any) -> int:
        if not isinstance(item, int | np.integer | np.bool_):
            raise TypeError(
                f"Expected {description} as integers, but received {reprlib.repr(item)}."
            )
        return int(item)

    if not is_tf_tensor(value):
        value = _convert_to_array(value)
        is_integer_array = isinstance(value, np.ndarray) and value.dtype.kind in "iub"
        value = (
            tf.constant(value.astype(np.int64))
            if is_integer_array
            else _convert_nested_to_tensor(value, tf.int64, convert_integer)
        )
    if value.dtype == tf.bool:
        return tf.cast(value, tf.int32)
    if not value.dtype.is_integer:
        raise TypeError(
            f"Expected {description} as integers, but received a tensor of {value.dtype.name}. "
            "Take the argmax of logits first, or cast the tensor."
        )
    return _check_rank_is_known(value)


def convert_to_tensor(value: Any) -> AnyTensor:
    """Converts numbers of any dtype to a tensor, ragged if its rows differ in length."""
    if is_tf_tensor(value):
        return value
    value = _convert_to_array(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return tf.constant(value)
    return _convert_nested_to_tensor(value, tf.float32, float)


def is_text(value: Any) -> bool:
    """Whether any item is a string. `convert_to_text` then names an item that is not."""
    if is_tf_tensor(value):
        return value.dtype == tf.string
    value = _convert_to_array(value)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "USTO" and any(map(is_text, value.flat))
    if isinstance(value, list | tuple):
        return any(map(is_text, value))
    return isinstance(value, str | bytes)


def flatten(nested: AnyTensor) -> tuple[tf.Tensor, Callable[[AnyTensor], AnyTensor]]:
    """Returns the items in one axis, and a function that gives per-item results the same shape.

    [["a"], ["b"]] -> ["a", "b"], and a function from [[1], [2, 3]] to [[[1]], [[2, 3]]]
    """
    if isinstance(nested, tf.RaggedTensor):
        items, unflatten_inner = flatten(nested.flat_values)
        outer = nested.with_row_splits_dtype(tf.int64)
        return items, lambda results: outer.with_flat_values(unflatten_inner(results))
    rank = nested.shape.rank

    def unflatten(results: AnyTensor) -> AnyTensor:
        if rank == 0:
            return results.values if isinstance(results, tf.RaggedTensor) else results[0]
        if rank == 1 and isinstance(results, tf.RaggedTensor):
            return results
        if rank == 1:  # A batch size that is known, as after `drop_remainder`, stays known.
            return tf.ensure_shape(results, nested.shape + results.shape[1:])
        shape = tf.shape(nested, tf.int64)
        if not isinstance(results, tf.RaggedTensor):
            dense = tf.reshape(results, tf.concat([shape, tf.shape(results, tf.int64)[1:]], 0))
            return tf.ensure_shape(dense, nested.shape + results.shape[1:])
        for axis in range(rank - 1, 0, -1):
            results = tf.RaggedTensor.from_uniform_row_length(
                results, shape[axis], nrows=tf.reduce_prod(shape[:axis]), validate=False
            )
        return results

    return tf.reshape(nested, [-1]), unflatten


def flatten_rows(nested: AnyTensor) -> tuple[tf.RaggedTensor, Callable[[AnyTensor], AnyTensor]]:
    """Like `flatten`, but the last axis stays: the items are its rows.

    [[[1], [2, 3]]] -> [[1], [2, 3]], and a function from ["a", "b"] to [["a", "b"]]
    """
    if nested.shape.rank == 0:
        raise ValueError(
            f"Expected a sequence, but received a scalar of {nested.dtype.name}. Put it in a list."
        )
    if isinstance(nested, tf.RaggedTensor):
        lengths = nested.row_lengths(axis=nested.shape.rank - 1)
    else:
        lengths = tf.fill(tf.shape(nested)[:-1], tf.shape(nested, tf.int64)[-1])
        lengths = tf.ensure_shape(lengths, nested.shape[:-1])
    flat_lengths, unflatten = flatten(lengths)
    rows = tf.RaggedTensor.from_row_lengths(
        flatten(nested)[0], tf.cast(flat_lengths, tf.int64), validate=False
    )
    return rows, unflatten


def convert_outputs(results: Any, inputs: Any = (), *, is_ragged: bool = False) -> Any:
    """Converts the results of an eager call to the form of its `inputs`: tensors or Python values.

    Dense numbers are tensors of the Keras backend either way. With `is_ragged` they count as
    ragged, as the one row of a single text does.
    """
    if not tf.executing_eagerly():
        return results
    keeps_tensors, on_tensorflow = _has_tf_tensor(inputs), keras.backend.backend() == "tensorflow"

    def convert(tensor: Any) -> Any:
        if not is_tf_tensor(tensor):
            return tensor
        if is_ragged or isinstance(tensor, tf.RaggedTensor) or tensor.dtype == tf.string:
            return tensor if keeps_tensors else _convert_tensor_to_list(tensor)
        return tensor if on_tensorflow else keras.ops.convert_to_tensor(tensor.numpy())

    return convert(results) if is_tf_tensor(results) else tf.nest.map_structure(convert, results)


def _has_tf_tensor(inputs: Any) -> bool:
    """Looks into pairs and dicts. A list is a batch of Python values."""
    if isinstance(inputs, Mapping):
        inputs = tuple(inputs.values())
    return any(map(_has_tf_tensor, inputs)) if isinstance(inputs, tuple) else is_tf_tensor(inputs)


def _convert_tensor_to_list(tensor: AnyTensor) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        values, row_splits = (
            _convert_tensor_to_list(tensor.values),
            tensor.row_splits.numpy().tolist(),
        )
        return [values[start:end] for start, end in itertools.pairwise(row_splits)]
    if tensor.dtype != tf.string:
        return tensor.numpy().tolist()
    return np.asarray(_decode(np.asarray(tensor.numpy(), object)), object).tolist()


def _encode_string(item: Any) -> bytes:
    if isinstance(item, str):
        # A lone surrogate passes as invalid UTF-8, which then reads as U+FFFD.
        try:
            return item.encode()
        except UnicodeEncodeError:
            return "".join("\ufffd" if "\ud800" <= c <= "\udfff" else c for c in item).encode()
    if isinstance(item, bytes):
        return item
    raise TypeError(
        f"Expected text, but received {reprlib.repr(item)} of type {type(item).__name__}. "
        'Pass `str` or `bytes`; fill or drop missing values first, as with `column.fillna("")`.'
    )


def _convert_to_array(value: Any) -> Any:
    """Converts a Series or a backend tensor to a NumPy array. Other values are unchanged."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if keras.ops.is_tensor(value):
        return np.asarray(keras.ops.convert_to_numpy(value))
    return np.asarray(value) if hasattr(value, "__array__") else value


def _convert_nested_to_tensor(
    value: Any, dtype: tf.DType, convert: Callable[[Any], Any]
) -> AnyTensor:
    """Walks down the nesting one level at a time, noting the lengths of each level's rows."""
    value = _convert_to_array(value)
    if isinstance(value, np.ndarray) and not value.size:
        return tf.zeros(value.shape, dtype)

    # Lists may hold millions of ids, so items are inspected only if a type is not built in.
    items, levels = [value], []
    while True:
        if not (item_types := set(map(type, items))) <= _PLAIN_TYPES:
            if any(map(tf.is_symbolic_tensor, items)):
                return tf.stack(value)
            items = [
                item if isinstance(item, str | bytes) else _convert_to_list(item) for item in items
            ]
            item_types = set(map(type, items))
        are_rows = {issubclass(item_type, list | tuple) for item_type in item_types}
        if True not in are_rows:
            break
        if False in are_rows:
            leaf = convert(next(item for item in items if not isinstance(item, list | tuple)))
            raise ValueError(
                f"Expected one depth of nesting, but received {reprlib.repr(leaf)} beside a list."
            )
        levels.append(list(map(len, items)))
        items = list(itertools.chain.from_iterable(items))

    is_converted = dtype.is_integer and item_types == {int}
    leaves = tf.constant(items if is_converted else list(map(convert, items)), dtype)
    if all(len(set(lengths)) == 1 for lengths in levels):
        return (
            tf.reshape(leaves, [lengths[0] for lengths in levels]) if len(levels) != 1 else leaves
        )
    return tf.RaggedTensor.from_nested_row_lengths(leaves, levels[1:], validate=False)


def _convert_to_list(value: Any) -> Any:
    value = _convert_to_array(value)
    return value.tolist() if isinstance(value, np.ndarray) else value


def _check_rank_is_known(tensor: AnyTensor) -> AnyTensor:
    if tensor.shape.rank is None:
        raise ValueError(
            "Expected a tensor whose number of axes is known, but received one of unknown shape. "
            "State it with `tf.ensure_shape`, such as `tf.ensure_shape(text, [None])`."
        )
    return tensor
