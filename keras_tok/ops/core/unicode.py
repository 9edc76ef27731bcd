"""Unicode character classes and mappings that match those of the reference libraries.

tools/make_unicode_tables.py generates `unicode.json`.
"""

import functools
import json
import unicodedata
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import take
from keras_tok.ops.core.re2 import format_ranges

CODE_POINT_COUNT = 0x110000
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


@functools.cache
def _load_tables() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("unicode.json").read_bytes())


def _get_ranges(name: str) -> Iterable[tuple[int, int]]:
    bounds = _load_tables()[name]
    return zip(bounds[::2], bounds[1::2], strict=True)


def get_class_members(name: str) -> np.ndarray:
    """Returns the code points of a class such as "letter" or "whitespace"."""
    return np.concatenate([np.arange(first, last + 1) for first, last in _get_ranges(name)])


def format_regex_class(name: str) -> str:
    """Formats the class `name` as the body of an RE2 character set."""
    return format_ranges(_get_ranges(name))


def get_mapping(name: str) -> dict[int, Any]:
    """Returns a table such as "lowercase" or "combining_class", keyed by code point."""
    return {ord(character): value for character, value in _load_tables()[name].items()}


def get_decompositions(compatibility: bool) -> dict[int, str]:
    hangul = {point: unicodedata.normalize("NFD", chr(point)) for point in HANGUL_SYLLABLES}
    return (
        hangul | get_mapping("canonical") | (get_mapping("compatibility") if compatibility else {})
    )


def get_compositions() -> dict[str, str]:
    """Returns the composite character of each composable pair."""
    pairs = dict(_load_tables()["composition"])
    for syllable in map(chr, HANGUL_SYLLABLES):
        jamo = unicodedata.normalize("NFD", syllable)
        pairs[unicodedata.normalize("NFC", jamo[:-1]) + jamo[-1]] = syllable
    return pairs


def encode_code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.int32)


class CodePointTable:
    """A lookup table by code point. Code points beyond `values` map to its last element."""

    def __init__(self, values: np.ndarray) -> None:
        differing_indices = np.flatnonzero(values != values[-1])
        self._last_index = int(differing_indices[-1]) + 1 if differing_indices.size else 0
        self._values = tf.constant(values[: self._last_index + 1])

    @classmethod
    def from_mapping(cls, entries: Mapping[int, int], dtype: type = np.int32) -> "CodePointTable":
        """Builds a table that is 0 for every code point not in `entries`."""
        values: np.ndarray = np.zeros(CODE_POINT_COUNT + 1, dtype)
        values[list(entries)] = list(entries.values())
        return cls(values)

    def __getitem__(self, code_points: tf.Tensor) -> tf.Tensor:
        return take(self._values, tf.minimum(code_points, self._last_index))
