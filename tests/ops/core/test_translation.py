"""Compares the generated kernel tables with `str.translate`."""

import random

import pytest
import tensorflow as tf

from keras_tok.ops.core.character_map import CharacterMap
from keras_tok.ops.core.text import ROW_MARKER, Text
from keras_tok.ops.core.translation import Translation

pytestmark = pytest.mark.colab
ALL_CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
BOUNDARY_CODE_POINTS = [0, 1, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]


def generate_random_table(seed):
    generator = random.Random(seed)
    points = [
        *BOUNDARY_CODE_POINTS,
        *range(0x61, 0x70),
        *map(ord, generator.sample(ALL_CHARACTERS, 3000)),
    ]
    return {p: "".join(generator.choices("\0abpé中😀", k=generator.randint(0, 3))) for p in points}


def translate_rows(table, rows):
    joined = Translation(table)(Text.join(tf.constant(rows))).string.numpy()
    return [row.decode() for row in joined.split(ROW_MARKER)[1:-1]]


@pytest.mark.parametrize("table", [{}, generate_random_table(0)], ids=["empty", "random"])
def test_translation_matches_str_translate_for_all_characters(table):
    rows = ["".join(ALL_CHARACTERS), "", "abc"]
    expected = [row.translate(table) for row in rows]
    assert translate_rows(CharacterMap.from_mapping(table), rows) == expected


def test_composed_map_equals_sequential_translation():
    first, second, row = generate_random_table(1), generate_random_table(2), "".join(ALL_CHARACTERS)
    composed = CharacterMap.from_mapping(first).compose(CharacterMap.from_mapping(second))
    assert translate_rows(composed, [row]) == [row.translate(first).translate(second)]


def test_default_replacement_preserves_markers():
    table = CharacterMap.from_mapping({ord("a"): "a", ord("é"): "e"}, others="?")
    assert translate_rows(table, ["a\0é", "中b😀"]) == ["a?e", "???"]


def test_translation_updates_alignments():
    text = Text.join(tf.constant(["éxa"])).with_alignments()
    text = Translation(CharacterMap.from_mapping({ord("é"): "", ord("x"): "中y"}))(text)
    marker_size = len(ROW_MARKER)
    assert (
        text.alignments.numpy().tolist() == [0] * marker_size + [2, 2, 2, 2, 3] + [4] * marker_size
    )


def test_translation_raises_if_indices_could_overflow():
    translate = Translation(CharacterMap.from_mapping({ord("a"): "b" * 63}))
    with pytest.raises(tf.errors.InvalidArgumentError, match="longer than 2 GiB"):
        translate(Text.join(tf.constant(["a" * (2**31 // 63)])))
