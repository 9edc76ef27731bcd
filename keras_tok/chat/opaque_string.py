"""A string that detects whether a template inspects it."""

from typing import Any, NoReturn

# These start the text of an opaque string, and show whether the template has trimmed it.
UNTRIMMED, TRIMMED = "\ue000", "\ue001"
END = "\ue002"


class InspectionError(Exception):
    """The template's output may depend on the text of a message."""


def raise_inspection_error(*_: object, **__: object) -> NoReturn:
    raise InspectionError


class OpaqueString(str):
    """Text that can be concatenated, or trimmed on its own, and supports nothing else."""

    __slots__ = ()

    @classmethod
    def from_index(cls, index: int) -> "OpaqueString":
        return cls(f"{UNTRIMMED}{index}{END}")

    def __add__(self, other: str) -> "OpaqueString":
        return OpaqueString(str.__add__(self, other))

    def __radd__(self, other: str) -> "OpaqueString":
        return OpaqueString(str.__add__(other, self))

    def __str__(self) -> str:
        return self

    def strip(self, characters: str | None = None) -> "OpaqueString":
        text = str.__str__(self)
        is_whole = text[0] in (UNTRIMMED, TRIMMED) and text.find(END) == len(text) - 1
        if not is_whole or characters is not None:
            raise InspectionError
        return OpaqueString(TRIMMED + text[1:])

    def __getattribute__(self, name: str) -> Any:
        if name != "strip" and not name.startswith("_"):
            raise InspectionError
        return object.__getattribute__(self, name)

    __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = raise_inspection_error
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = raise_inspection_error
    __repr__ = __hash__ = __mul__ = __mod__ = raise_inspection_error
