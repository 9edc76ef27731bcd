"""Reads the conversations that `ChatPreprocessor` is called with, in Python or as tensors."""

import itertools
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import tensorflow as tf

from keras_tok.chat.compiled import MessageTensors, PartTensors
from keras_tok.chat.messages import convert_to_plain_data
from keras_tok.chat.structure import Part
from keras_tok.layers.tensors import (
    AnyTensor,
    convert_to_tensor,
    convert_to_text,
    flatten,
    flatten_rows,
    is_text,
    is_tf_tensor,
)
from keras_tok.ops.core.arrays import build_ragged
from keras_tok.ops.tasks.truncation import TokenType
from keras_tok.preprocessors.common.inputs import flatten_matching, parse_inputs

type ChatTensors = dict[str, AnyTensor]
# Messages, a batch or a pair of those, or tensors by key.
type ConversationInput = Iterable[Any] | Mapping[str, Any]

_PART_DTYPES = {"token_type": tf.int32, "weight": tf.float32, "exchange": tf.int32}
_RENDERED_KEYS = {"text", *_PART_DTYPES, "is_prompt", "is_continued", "has_completion"}
_FORMAT_2_KEYS = {"text", "is_trusted", "is_trained", "is_prompt"}


class ConversationBatch(NamedTuple):
    """Conversations in plain data, with a completion or None for each."""

    conversations: Sequence[Any]
    completions: Sequence[Any]
    is_single: bool


def has_tensor_keys(x: Any) -> TypeGuard[Mapping[str, Any]]:
    """Whether `x` is a dict of tensors or arrays, as opposed to a single message."""
    return isinstance(x, Mapping) and not isinstance(x.get("role"), str)


def is_completion(y: Any) -> bool:
    """Whether `y` holds messages or text, as opposed to numeric labels."""
    if y is None or is_tf_tensor(y):
        return is_text(y)
    if isinstance(y, list | tuple) and y:
        return is_completion(y[0])
    dtype = getattr(y, "dtype", None)
    return not isinstance(y, int | float) and (dtype is None or str(dtype)[0] not in "biuft")


def parse_conversations(x: Any, completions: Any = None) -> tuple[Any, Any]:
    """Returns the conversations and their completions or None, as plain data or as tensors."""
    if not has_tensor_keys(x[0] if isinstance(x, tuple) and x else x):
        data = None if isinstance(x, str | bytes | Mapping) else convert_to_plain_data(x)
        if not isinstance(data, list | tuple):
            raise _build_type_error(x)
        x, completions = data, convert_to_plain_data(completions)
    inputs = parse_inputs(x, completions, is_second=lambda value: True, is_pair=_is_pair)
    if inputs.y is not None:
        raise ValueError(
            f"Received pairs of prompts and completions, and also y={reprlib.repr(inputs.y)}. Pass "
            "either a pair `(prompts, completions)`, or the two as separate arguments."
        )
    prompts, *others = inputs.sequences
    return prompts, others[0] if others else None


def _build_type_error(x: Any) -> TypeError:
    return TypeError(
        f"Received {reprlib.repr(x)}. Expected a list of messages such as "
        "{'role': 'user', 'content': 'Hi'}, or a list of such lists."
    )


def build_conversation_batch(data: Any, completions: Any) -> ConversationBatch:
    """Takes the result of `parse_conversations` for one conversation or for a batch."""
    if isinstance(data, Mapping):
        raise _build_type_error(data)
    is_single = bool(data) and isinstance(data[0], dict)
    conversations = [data] if is_single else data
    if completions is None:
        return ConversationBatch(conversations, [None] * len(conversations), is_single)
    completions = [completions] if is_single else completions
    if not isinstance(completions, list | tuple) or len(completions) != len(conversations):
        raise ValueError(
            f"Received the completions {reprlib.repr(completions)} for {len(conversations)} "
            "prompts. Expected one completion for each prompt."
        )
    return ConversationBatch(conversations, list(map(_wrap_completion, completions)), is_single)


def _is_pair(data: Any) -> bool:
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    return isinstance(data[0], list | tuple) or has_tensor_keys(data[0])


def _wrap_completion(completion: Any) -> Any:
    if isinstance(completion, str):
        completion = {"role": "assistant", "content": completion}
    return [completion] if isinstance(completion, dict) else completion or []


def convert_parts_to_tensors(
    rows: Sequence[Sequence[Part]], is_single: bool, **flags: bool
) -> ChatTensors:
    """Returns what `ChatPreprocessor.render` does. `flags` hold for every conversation."""
    text, *columns = list(zip(*itertools.chain.from_iterable(rows), strict=True)) or [()] * 4
    tensors = {"text": convert_to_text(list(text))} | {
        name: tf.constant(np.array(column, dtype.as_numpy_dtype))
        for (name, dtype), column in zip(_PART_DTYPES.items(), columns, strict=True)
    }
    if not is_single:
        row_splits = tf.constant([0, *itertools.accumulate(map(len, rows))], tf.int64)
        tensors = {name: build_ragged(values, row_splits) for name, values in tensors.items()}
    shape = [] if is_single else [len(rows)]
    constants = {flag: tf.constant(np.full(shape, flag)) for flag in set(flags.values())}
    return tensors | {name: constants[flag] for name, flag in flags.items()}


def convert_chat_tensors(x: Mapping[str, Any]) -> ChatTensors:
    """Validates the keys of roles and contents, or of rendered conversations."""
    if x.keys() - {"weight"} == {"role", "content"}:
        weights = (
            {"weight": tf.cast(convert_to_tensor(x["weight"]), tf.float32)} if "weight" in x else {}
        )
        return {
            "role": convert_to_text(x["role"]),
            "content": convert_to_text(x["content"]),
            **weights,
        }
    if x.keys() not in (_RENDERED_KEYS, _FORMAT_2_KEYS):
        raise ValueError(
            f"Received a dict with the keys {list(x)}. Expected 'role', 'content' and optionally "
            "'weight', or the result of `render`."
        )
    tensors = {
        key: (convert_to_text if key == "text" else convert_to_tensor)(value)
        for key, value in x.items()
    }
    return tensors if x.keys() == _RENDERED_KEYS else _upgrade_format_2(tensors)


def _upgrade_format_2(x: ChatTensors) -> ChatTensors:
    """A saved model's inputs, or a saved dataset, may have the keys of format version 2."""
    token_types = tf.cast(~x["is_trusted"], tf.int32) * int(TokenType.CONTENT)
    false = tf.zeros_like(x["is_prompt"])
    return {
        "text": x["text"],
        "token_type": token_types,
        "weight": tf.cast(x["is_trained"], tf.float32),
        "exchange": tf.zeros_like(token_types),
        "is_prompt": x["is_prompt"],
        "is_continued": false,
        "has_completion": false,
    }


def convert_completion_tensors(x: ChatTensors, y: Any) -> ChatTensors:
    """Reads the completions of the prompts `x`: roles and contents, or the text of each reply."""
    if "role" not in x:
        raise ValueError(
            "Received completions for conversations that are rendered already. Render the two "
            "together, with `render((prompts, completions))`."
        )
    if not has_tensor_keys(y):
        contents = convert_to_text(y)[..., None]
        return {"role": tf.strings.substr(contents, 0, 0) + "assistant", "content": contents}
    if "role" not in (completions := convert_chat_tensors(y)):
        raise ValueError(
            f"Received completions with the keys {list(y)}. Expected 'role' and 'content', as the "
            "prompts have."
        )
    return completions


def flatten_parts(x: ChatTensors) -> tuple[PartTensors, Callable[[AnyTensor], AnyTensor]]:
    """Returns rendered conversations with one batch axis, and a function that restores the axes."""
    text, unflatten = flatten_rows(x["text"])
    columns = (tf.cast(flatten(x[name])[0], dtype) for name, dtype in _PART_DTYPES.items())
    return PartTensors(text, *columns), unflatten


def flatten_messages(
    x: ChatTensors, completions: ChatTensors | None
) -> tuple[MessageTensors, Callable[[AnyTensor], AnyTensor]]:
    """Flattens roles and contents. With `completions`, the messages of `x` get weight 0."""
    columns: Iterable[tf.RaggedTensor]
    columns, unflatten = _flatten_message_columns(x)
    if completions is not None:
        roles, contents, weights = columns
        appended, _ = _flatten_message_columns(completions)
        counts = [tf.range(each.nrows()) for each in (appended[0], roles)]
        with tf.control_dependencies(
            [flatten_matching(counts[0], "completions", counts[1], "prompts")]
        ):
            pairs = zip((roles, contents, weights * 0), appended, strict=True)
            columns = [tf.concat(pair, 1) for pair in pairs]
    roles, contents, weights = columns
    return MessageTensors(roles, contents.values, weights.values), unflatten


def _flatten_message_columns(
    x: ChatTensors,
) -> tuple[list[tf.RaggedTensor], Callable[[AnyTensor], AnyTensor]]:
    roles, unflatten = flatten_rows(x["role"])
    contents = flatten_matching(x["content"], "contents", x["role"], "roles")
    weights = tf.ones_like(contents, tf.float32)
    if "weight" in x:
        weights = flatten_matching(x["weight"], "weights", x["role"], "roles")
    # Dense tensors, which are all that an export takes, are padded with empty messages.
    indices = tf.where(tf.not_equal(roles.values, "") | tf.not_equal(contents, ""))[:, 0]
    row_splits = tf.searchsorted(indices, roles.row_splits, out_type=tf.int64)
    columns = (roles.values, contents, weights)
    return [build_ragged(tf.gather(column, indices), row_splits) for column in columns], unflatten
