"""Validates arguments. Each check returns the value as a built-in type, or raises an error."""

import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

MAX_LENGTH = 2**27  # One call takes no more bytes of text than this.


def check_integer(
    name: str,
    value: Any,
    *,
    minimum: int,
    maximum: int = 2**31 - 1,
    optional: bool = False,
    reason: str = "",
) -> Any:
    """Returns `value` as an `int`, or None if it is None and `optional`.

    `reason` follows `minimum` in the error message.
    """
    if value is None and optional:
        return None
    or_none = ", or None" if optional else ""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(
            f"Received {name}={value!r}. Expected an integer of at least {minimum}{reason}"
            f"{or_none}."
        )
    if int(value) > maximum:
        raise ValueError(f"Received {name}={value!r}. Expected at most {maximum}{or_none}.")
    return int(value)


def check_length(name: str, value: Any) -> int | None:
    """Accepts a positive number of tokens, or None for no limit."""
    if isinstance(value, int) and value > MAX_LENGTH:
        raise ValueError(
            f"Received {name}={value}. Expected at most {MAX_LENGTH}. A huge `model_max_length` "
            "means that the model's files state no limit: pass None, or a smaller length."
        )
    return check_integer(name, value, minimum=1, maximum=MAX_LENGTH, optional=True)


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(
            f"Received {name}={value!r}. Expected one of {', '.join(map(repr, choices))}."
        )
    return value


def check_names(name: str, value: str | Iterable[str], choices: Sequence[str]) -> tuple[str, ...]:
    """Accepts one or several of `choices`."""
    names = [value] if isinstance(value, str) else value
    return tuple(dict.fromkeys(check_choice(name, each, choices) for each in names))


def check_rate(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"Received {name}={value!r}. Expected a number from 0 to 1.")
    return float(value)


def check_flag(name: str, value: Any, *, optional: bool = False) -> Any:
    """Accepts booleans only, since a value such as "false" would count as true."""
    if value is None and optional:
        return None
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"Received {name}={value!r}. Expected True or False.")
    return bool(value)


def reject_arguments[Function: Callable[..., Any]](**advice: str) -> Callable[[Function], Function]:
    """Decorates a constructor to raise `TypeError` with advice for keywords that it lacks."""

    def decorate(constructor: Function) -> Function:
        @functools.wraps(constructor)
        def initialize(self: object, *args: Any, **kwargs: Any) -> None:
            for name in advice.keys() & kwargs.keys():
                raise TypeError(
                    f"Received {name}={kwargs[name]!r}, but {type(self).__name__} has no such "
                    f"argument. {advice[name]}"
                )
            constructor(self, *args, **kwargs)

        return cast(Function, initialize)

    return decorate
