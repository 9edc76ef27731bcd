"""Character sets, and the Unicode properties as defined by the regex engine of `tokenizers`.

tools/make_unicode_tables.py generates `properties.json`.
"""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Iterable
from importlib import resources

import numpy as np

from keras_tok.ops.core.unicode import CODE_POINT_COUNT

_LAST_CASED = 0x1F000


@dataclasses.dataclass(frozen=True)
class CharacterSet:
    """Half-open code point ranges: [edges[0], edges[1]), [edges[2], edges[3]), ..."""

    edges: tuple[int, ...] = ()

    @classmethod
    def from_characters(cls, characters: Iterable[str]) -> "CharacterSet":
        code_points = set(map(ord, characters))
        return cls(tuple(sorted(code_points ^ {point + 1 for point in code_points})))

    def contains(self, code_points: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, code_points, side="right") % 2 == 1

    def __or__(self, other: "CharacterSet") -> "CharacterSet":
        return self._combine(other, np.logical_or)

    def __and__(self, other: "CharacterSet") -> "CharacterSet":
        return self._combine(other, np.logical_and)

    def __invert__(self) -> "CharacterSet":
        return ANY._combine(self, np.logical_xor)

    def _combine(self, other: "CharacterSet", operation: Callable) -> "CharacterSet":
        edges = np.union1d(self.edges, other.edges).astype(int)
        is_member = operation(self.contains(edges), other.contains(edges))
        return CharacterSet(tuple(edges[np.diff(is_member, prepend=False)].tolist()))

    def with_case_variants(self) -> "CharacterSet | None":
        """Adds all case variants. Returns None if a member has a multicharacter fold (ß -> ss)."""
        code_points, folds = _compute_case_folds()
        member_folds = set(folds[self.contains(code_points)])
        if any(len(fold) > 1 for fold in member_folds):
            return None
        return self | CharacterSet.from_characters(
            map(chr, code_points[np.isin(folds, list(member_folds))])
        )


ANY = CharacterSet((0, CODE_POINT_COUNT))


def get_named_set(name: str) -> CharacterSet | None:
    """Returns the set for a name such as `lu`, `han`, `\\w` or `[:alpha:]`, or None if unknown."""
    edges = _load_properties().get(name)
    return None if edges is None else CharacterSet(tuple(edges))


def contains_multicharacter_fold(text: str) -> bool:
    """Returns whether `text` contains a multicharacter case fold, such as "ss" for "ß"."""
    return any(len(fold) > 1 and fold in text.casefold() for fold in _compute_case_folds()[1])


@functools.cache
def _load_properties() -> dict[str, list[int]]:
    return json.loads(resources.files(__package__).joinpath("properties.json").read_bytes())


@functools.cache
def _compute_case_folds() -> tuple[np.ndarray, np.ndarray]:
    """Returns the code points that have a case variant, and the case fold of each."""
    folds = [chr(point).casefold() for point in range(_LAST_CASED)]
    counts = collections.Counter(folds)
    code_points = [point for point, fold in enumerate(folds) if counts[fold] > 1 or len(fold) > 1]
    return np.array(code_points), np.array([folds[point] for point in code_points])
