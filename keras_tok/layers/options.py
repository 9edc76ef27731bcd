"""Declares the options of a layer once, for validation, saving and tracing."""

import functools
from collections.abc import Callable
from typing import Any


class Option:
    """An attribute that is validated whenever it is set, and that is part of the layer's config.

    Args:
        check: Called with the name, the value and `constraints`. Returns the value to store.
        read_only: Whether only the constructor may set it.
    """

    def __init__(
        self, check: Callable[..., Any], *, read_only: bool = False, **constraints: Any
    ) -> None:
        self._check, self._read_only = functools.partial(check, **constraints), read_only

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        if layer is None:
            return self
        try:
            return vars(layer)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, layer: Any, value: Any) -> None:
        name, attributes = self._name, vars(layer)
        if name not in attributes:
            attributes[name] = self._check(name, value)
            return
        if self._read_only:
            raise AttributeError(f"`{name}` is read-only. Pass it to a new layer.")
        previous_value, attributes[name] = attributes[name], self._check(name, value)
        try:
            layer._check_options()
        except BaseException:
            attributes[name] = previous_value
            raise
