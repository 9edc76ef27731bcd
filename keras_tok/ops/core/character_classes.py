"""Maps each character to one ASCII byte, the id of its class."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.character_map import STRAY_BYTE, UNCHANGED, CharacterMap
from keras_tok.ops.core.reserved_bytes import NUL_PLACEHOLDER, ROW_BREAK, USER_TOKEN
from keras_tok.ops.core.text import Text
from keras_tok.ops.core.translation import Translation

MAX_CLASSES = 128


class CharacterClasses:
    """Classifies characters by `class_ids`, indexed by code point, and markers as `marker`.

    The characters in `kept` map to themselves, which is faster than replacing them.
    """

    def __init__(self, class_ids: np.ndarray, marker: int, kept: str = "") -> None:
        class_ids = class_ids.astype(np.int32)
        class_ids[list(map(ord, kept))] = UNCHANGED
        stray_byte_ids = class_ids[STRAY_BYTE : STRAY_BYTE + 256]
        stray_byte_ids[:] = MAX_CLASSES  # A marker's continuation bytes map to "".
        stray_byte_ids[USER_TOKEN : ROW_BREAK + 1] = marker
        stray_byte_ids[ord(NUL_PLACEHOLDER)] = class_ids[0]
        self._translate = Translation(CharacterMap(class_ids, [*map(chr, range(MAX_CLASSES)), ""]))

    @classmethod
    def from_members(
        cls, default: int, marker: int, classes: Iterable[tuple[str | list[int], int]], kept: str
    ) -> "CharacterClasses":
        """Builds from pairs of members and a class id. Later pairs override earlier ones.

        Members are specified as a Unicode class name or a list of code points.
        """
        class_ids = np.full(unicode.CODE_POINT_COUNT, default, np.int32)
        for members, class_id in classes:
            points = unicode.get_class_members(members) if isinstance(members, str) else members
            class_ids[points] = class_id
        return cls(class_ids, marker, kept)

    def __call__(self, text: Text) -> tf.Tensor:
        """Returns the class string: "Né 2" -> "Na 1", if "é" has class "a" and digits class "1"."""
        return self._translate(Text(text.string)).string
