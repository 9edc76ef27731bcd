"""A map from characters to replacements, stored as arrays because it may cover all of Unicode."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from keras_tok.ops.core.reserved_bytes import SEPARATOR
from keras_tok.ops.core.unicode import CODE_POINT_COUNT, encode_code_points, get_class_members

# As in Python's "surrogateescape", `STRAY_BYTE + byte` represents a byte that is not valid UTF-8.
STRAY_BYTE = 0xDC00
UNCHANGED = -1


class CharacterMap:
    """Maps code point p to `replacements[indices[p]]`, unless `indices[p]` is `UNCHANGED`."""

    def __init__(self, indices: np.ndarray, replacements: Sequence[str]) -> None:
        self.indices, self.replacements = indices, replacements

    @classmethod
    def from_mapping(cls, table: Mapping[int, str], others: str | None = None) -> "CharacterMap":
        """Builds from a `str.translate` table. Unlisted characters map to `others`, if not None."""
        replacements = list(dict.fromkeys([others or "", *table.values()]))
        index_by_replacement = dict(zip(replacements, range(len(replacements)), strict=True))
        indices = np.full(CODE_POINT_COUNT, UNCHANGED if others is None else 0, np.int32)
        indices[STRAY_BYTE : STRAY_BYTE + 256] = UNCHANGED
        indices[np.fromiter(table, np.int32)] = [
            index_by_replacement[replacement] for replacement in table.values()
        ]
        identities = [point for point, replacement in table.items() if replacement == chr(point)]
        indices[identities] = UNCHANGED
        return cls(indices, replacements)

    @classmethod
    def from_classes(cls, **replacements: str) -> "CharacterMap":
        """Replaces the members of named classes. Where classes overlap, the last has priority."""
        indices = np.full(CODE_POINT_COUNT, UNCHANGED, np.int32)
        for index, name in enumerate(replacements):
            indices[get_class_members(name)] = index
        if replacements.get("whitespace") == " ":
            indices[ord(" ")] = UNCHANGED  # Faster than replacing it with itself.
        return cls(indices, list(replacements.values()))

    @classmethod
    def surround_with_spaces(cls, code_points: np.ndarray) -> "CharacterMap":
        """Builds a map that adds a space on each side of `code_points`, which may be numerous."""
        padded = np.tile(encode_code_points(" ? \0"), (len(code_points), 1))
        padded[:, 1] = code_points
        indices = np.full(CODE_POINT_COUNT, UNCHANGED, np.int32)
        indices[code_points] = np.arange(len(code_points))
        return cls(indices, padded.tobytes().decode("utf-32-le").split("\0"))

    def __getitem__(self, code_point: int) -> str:
        """Returns the replacement of `code_point`, as `str.translate` expects."""
        index = self.indices.item(code_point)
        return chr(code_point) if index == UNCHANGED else self.replacements[index]

    def compose(self, second: "CharacterMap") -> "CharacterMap":
        """Returns one map that is equivalent to applying this map and then `second`."""
        table = {ord(c): second[ord(c)] for c in set("".join(self.replacements))}
        composed_replacements = [replacement.translate(table) for replacement in self.replacements]
        indices = second.indices.copy()
        np.add(self.indices, len(second.replacements), out=indices, where=self.indices != UNCHANGED)
        return CharacterMap(indices, [*second.replacements, *composed_replacements])

    @functools.cached_property
    def encoded(self) -> tuple[bytes, np.ndarray, np.ndarray]:
        """The UTF-8 pool of all replacements, and the start offset and length of each."""
        separator = chr(STRAY_BYTE + ord(SEPARATOR))
        pool = separator.join([*self.replacements, ""]).encode(errors="surrogateescape")
        ends = np.flatnonzero(np.frombuffer(pool, np.uint8) == ord(SEPARATOR))
        lengths = np.diff(ends, prepend=-1) - 1
        return pool, ends - lengths, lengths

    def find_long_replacements(self, max_bytes: int) -> list[int]:
        """Returns the code points whose replacements are longer than `max_bytes`."""
        (long_indices,) = np.nonzero(self.encoded[2] > max_bytes)
        return (
            np.flatnonzero(np.isin(self.indices, long_indices)).tolist()
            if long_indices.size
            else []
        )
