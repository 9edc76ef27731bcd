"""Validates the arguments that list strings to search for."""

from collections.abc import Iterable, Set
from typing import Any


def check_strings(name: str, value: Any, *, is_ordered: bool = False) -> tuple[str, ...]:
    """Returns None, one string or several as a tuple of non-empty strings without duplicates."""
    if value is None:
        return ()
    if is_ordered and isinstance(value, Set):
        raise ValueError(f"Received {name}={value!r}, which has no order. Pass a list or a tuple.")
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = list(value) if is_collection else [value]
    for item in items:
        # A lone surrogate has no UTF-8 encoding, so no text contains one.
        if not isinstance(item, str) or not item or any("\ud800" <= c <= "\udfff" for c in item):
            raise ValueError(
                f"Received {name}={value!r}. Expected non-empty `str` values of valid Unicode. "
                f"Remove or replace {item!r}."
            )
    return tuple(dict.fromkeys(map(str, items)))
