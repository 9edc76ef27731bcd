"""Converts conversations, tools and template variables to plain data, and validates them."""

import dataclasses
import math
import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

type Message = dict[str, Any]

# In order of precedence. Templates read the first, or the second if they follow gpt-oss.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_SCALAR_TYPES = frozenset([str, int, float, bool, type(None)])
_MEDIA_TYPES = ("image", "video", "audio")


def convert_to_plain_data(value: Any) -> Any:
    """Returns a deep copy of `value` that consists of JSON types and tuples.

    A template can then call no method of a user's object, and escaping reaches every string.
    """
    if type(value) in _SCALAR_TYPES:
        return value
    if type(value) is list:
        return [convert_to_plain_data(item) for item in value]
    if isinstance(value, Mapping):
        return {
            convert_to_plain_data(key): (
                _convert_media(item)
                if key in _MEDIA_TYPES and key == value.get("type")
                else convert_to_plain_data(item)
            )
            for key, item in value.items()
        }
    if isinstance(value, tuple):
        return tuple(map(convert_to_plain_data, value))
    return convert_to_plain_data(_unwrap_object(value))


def _unwrap_object(value: Any) -> Any:
    """Converts the outermost level of an object that is not plain data."""
    if isinstance(value, str):
        return str.__str__(value)  # `str(value)` would give the name of an enum's member.
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(
        f"Received {reprlib.repr(value)} of type {type(value).__name__} as data for a chat "
        "template. Expected strings, numbers, lists, mappings, dataclasses or objects with "
        "`model_dump`. Convert it first; pass a tool as its JSON schema."
    )


def _convert_media(value: Any) -> Any:
    """Templates only test that an image is present, so its pixels are not copied."""
    is_plain = type(value) in _SCALAR_TYPES or isinstance(value, str | Mapping | list | tuple)
    return convert_to_plain_data(value) if is_plain else f"<{type(value).__name__}>"


def normalize_messages(messages: Any, name: str) -> list[Message]:
    """Validates one conversation in plain data. `name` identifies it in errors.

    As in transformers, keys that are None are dropped, and reasoning is copied to the keys that
    templates read.
    """
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError(
            f"Received {reprlib.repr(messages)} as {name}. Expected a list of at least one "
            "message, such as {'role': 'user', 'content': 'Hi'}."
        )
    return [_normalize_message(message, index, name) for index, message in enumerate(messages)]


def _normalize_message(message: Any, index: int, name: str) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        problem = "has no 'role'. Expected a dict with 'role' and 'content'"
        raise build_message_error(message, index, name, problem)
    # NaN is how pandas represents a missing value.
    message = {key: value for key, value in message.items() if value is not None and value == value}
    if "tool_calls" in message:
        calls = message["tool_calls"]
        if not isinstance(calls, list | tuple) or not all(map(get_function_name, calls)):
            problem = (
                "has invalid 'tool_calls'. Expected a list of dicts such as "
                "{'type': 'function', 'function': {'name': 'f', 'arguments': {}}}"
            )
            raise build_message_error(message, index, name, problem)
        if not calls:  # Templates that test for the key would drop the content.
            del message["tool_calls"]
    if "weight" in message and not _is_valid_weight(message["weight"]):
        problem = f"has weight={message['weight']!r}. Expected a finite number of at least 0"
        raise build_message_error(message, index, name, problem)
    for key in REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _is_valid_weight(weight: Any) -> bool:
    return isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf


def get_function_name(call_or_tool: Any) -> str | None:
    """Returns the name in a tool call or a tool's schema, with or without a "function" level."""
    if not isinstance(call_or_tool, dict):
        return None
    function = call_or_tool.get("function")
    name = (function if isinstance(function, dict) else call_or_tool).get("name")
    return name if isinstance(name, str) else None


def build_message_error(message: Any, index: int, name: str, problem: str) -> ValueError:
    return ValueError(f"Message {index} of {name}, {reprlib.repr(message)}, {problem}.")


def split_tools(tools: Any, conversation_count: int) -> list[list[Any] | None]:
    """Returns each conversation's tools, given one list for all or one for each, in plain data."""
    if tools is None:
        return [None] * conversation_count
    if _is_list_of_schemas(tools):
        return [list(tools)] * conversation_count
    if not isinstance(tools, list | tuple) or not all(
        each is None or _is_list_of_schemas(each) for each in tools
    ):
        raise TypeError(
            f"Received tools={reprlib.repr(tools)}. Expected a list of JSON schemas, or one such "
            "list or None for each conversation."
        )
    if len(tools) != conversation_count:
        raise ValueError(
            f"Received {len(tools)} lists of tools for {conversation_count} conversations. "
            "Expected one list for all conversations, or one for each."
        )
    return [None if each is None else list(each) for each in tools]


def _is_list_of_schemas(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, dict) for item in value)
