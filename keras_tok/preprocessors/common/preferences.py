"""Parses the prompts and completions that `PreferencePreprocessor` is called with."""

import reprlib
from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

from keras_tok.layers.tensors import is_text, is_tf_tensor
from keras_tok.preprocessors.common.conversations import has_tensor_keys

COMPLETION_KEYS = ("chosen", "rejected")
_KEYS = ("prompt", *COMPLETION_KEYS)


class Preferences(NamedTuple):
    prompts: Any  # None for the result of `render`, whose two sides include their prompts.
    chosen: Any
    rejected: Any

    @property
    def is_text(self) -> bool:
        """Whether the prompts are strings, as opposed to messages. An empty batch counts."""
        return is_text(self.prompts) or is_tf_tensor(self.prompts) or all(map(_is_empty, self))


def parse_preferences(x: Any, rest: Sequence[Any] = ()) -> tuple[Preferences, Sequence[Any]]:
    """Returns the triple in a call's positional arguments, and the arguments that follow it.

    A triple is a tuple, a dict, a list of either, or the three arguments of `dataset.map`.
    """
    if isinstance(x, list) and x and all(map(_is_triple, x)):
        return Preferences(*map(list, zip(*map(_read_triple, x), strict=True))), rest
    if _is_triple(x):
        return _read_triple(x), rest
    if len(rest) >= 2:
        return Preferences(x, *rest[:2]), rest[2:]
    raise ValueError(
        f"Received {reprlib.repr(x)}. Expected a tuple `(prompts, chosen, rejected)`, or a dict "
        f"with the keys {_KEYS}."
    )


def _is_triple(value: Any) -> bool:
    if isinstance(value, Mapping):
        return not value.keys().isdisjoint(COMPLETION_KEYS)
    return isinstance(value, tuple) and len(value) == len(_KEYS)


def _read_triple(value: Any) -> Preferences:
    if not isinstance(value, Mapping):
        return Preferences(*value)
    is_rendered = all(has_tensor_keys(side) and "text" in side for side in value.values())
    if value.keys() != set(COMPLETION_KEYS if is_rendered else _KEYS):
        raise ValueError(
            f"Received a dict with the keys {list(value)}. Expected exactly {_KEYS}, or the result "
            "of `render`, which takes tools and template variables."
        )
    return Preferences(*map(value.get, _KEYS))


def _is_empty(value: Any) -> bool:
    return isinstance(value, Sized) and not len(value)
