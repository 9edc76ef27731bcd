import random

import pytest
import tensorflow as tf

from keras_tok.ops.core.text import Text
from keras_tok.ops.core.word_search import WordSearch


@pytest.mark.parametrize("word_count", [20, 700, 1400, 3000])
def test_word_search_finds_leftmost_longest_matches(word_count, capfd):
    generator = random.Random(word_count)
    words = {
        "".join(generator.choices("abcd", k=generator.randint(2, 12))) for _ in range(word_count)
    }
    row = "".join(generator.choices([*words, *"abcd "], k=500))
    expected, start = [], 0
    while start < len(row):
        candidates = (row[start : start + length] for length in range(12, 0, -1))
        word = next(filter(words.__contains__, candidates), "")
        expected += [word.encode()] * bool(word)
        start += len(word) or 1

    text = Text.join(tf.constant([row]))
    assert text.get_substrings(*WordSearch(words)(text)).numpy().tolist() == expected
    assert "out of memory" not in capfd.readouterr().err
