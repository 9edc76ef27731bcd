"""Reading training text, counting its words, and showing progress."""

import io
import sys
import threading
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tokenizers

from keras_tok.training import byte_pair, corpus, progress
from keras_tok.training.learning import learn_merges
from tests.models import ENGLISH

LINES = ["Київ is a city", "tea,  tea", "", "a city"]
SPEC = byte_pair.build_initial_spec(split_pattern="gpt2", lowercase=False)


def count_words(data):
    with progress.open_progress_bar() as bar:
        return dict(zip(*corpus.count_words(data, SPEC, bar), strict=True))


def count_reference_words(lines):
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    return Counter(line[start:end].encode() for line in lines for _, (start, end) in split(line))


SOURCES = {
    "tuple": lambda: tuple(LINES),
    "generator of bytes": lambda: (line.encode() for line in LINES),
    "batches": lambda: [LINES[:3], LINES[3:]],
    "array": lambda: np.array(LINES),
    "series": lambda: pd.Series(LINES),
    "tensor": lambda: tf.constant(LINES),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices(LINES),
    "batched dataset": lambda: tf.data.Dataset.from_tensor_slices(LINES).batch(2).batch(2),
    "ragged dataset": lambda: tf.data.Dataset.from_tensors(tf.ragged.constant([LINES, []])),
}


@pytest.mark.parametrize("source", SOURCES)
def test_word_counts_match_the_reference_for_every_source(source):
    assert count_words(SOURCES[source]()) == count_reference_words(LINES)


def test_files_may_have_a_bom_and_crlf(tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes("\r\n".join(LINES).encode("utf-8-sig"))
    assert count_words(path) == count_reference_words(LINES)
    assert count_words([path, path]) == count_reference_words(LINES * 2)


def test_word_counts_span_batches_and_rows_longer_than_a_batch(monkeypatch):
    monkeypatch.setattr(corpus, "_BATCH_BYTES", 2000)
    lines = [*ENGLISH[:25], " ".join(ENGLISH[:25])]
    assert count_words(lines) == count_reference_words(lines)


def test_peak_memory_is_below_half_of_the_text_size(monkeypatch):
    monkeypatch.setattr(corpus, "_BATCH_BYTES", 2**15)
    tracemalloc.start()
    counts = count_words(f"{'teapots' * 100} " * 25 for _ in range(120))  # 2 MB
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts[b" "] == 120
    assert peak < 1_000_000


def test_invalid_utf8_is_rejected():
    with pytest.raises(ValueError, match="not UTF-8"):
        count_words([b"a\xffb"])


def test_split_row_keeps_characters_whole():
    assert list(corpus.split_row(b"ab cd efgh", 6)) == [b"ab cd", b" efgh"]
    assert [part.decode() for part in corpus.split_row("aїж😀".encode(), 4)] == ["aї", "ж", "😀"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("text.txt", "pathlib.Path"),
        (None, "Expected a tf.data.Dataset"),
        (["tea", float("nan")], "contains nan"),
        ([("tea", 1)], "contains"),
        (pd.DataFrame({"text": LINES}), "DataFrame"),
        (tf.data.Dataset.from_tensors(("tea", 1)), "Select the text"),
    ],
)
def test_non_text_data_is_rejected(data, message):
    with pytest.raises(TypeError, match=message):
        count_words(data)


def test_file_in_another_encoding_is_rejected(tmp_path):
    (tmp_path / "old.txt").write_bytes("Київ".encode("cp1251"))
    with pytest.raises(ValueError, match=r"old\.txt: it is not UTF-8"):
        count_words(tmp_path / "old.txt")


def test_merges_are_ordered_by_pair_count():
    assert learn_merges(["abc", "ab", "cd"], [1, 3, 2], 3) == ["ab", "cd", "abc"]
    assert learn_merges(["abc", "ab", "cd"], [1, 3, 2], 1) == ["ab"]
    assert learn_merges(["a", "b"], [1, 1], 9) == []


@pytest.mark.parametrize("environment", ["terminal", "notebook"])
def test_progress_bar_refreshes_without_updates(environment, monkeypatch):
    drawn = threading.Event()

    class FakeStderr(io.StringIO):
        def isatty(self):
            return environment == "terminal"

        def write(self, text):
            if "Reading text" in text:
                drawn.set()

    monkeypatch.setattr(sys, "stderr", FakeStderr())
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
    if environment == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    with progress.open_progress_bar():
        assert drawn.wait(60)
