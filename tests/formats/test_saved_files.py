"""The files of each released format load and give the same ids. See tests/fixtures/README.md."""

import json
import pickle

import keras
import pytest
import tensorflow as tf

import keras_tok
from tests.fixtures.make import FIXTURE_DIRECTORY, TEXTS, compute_ids
from tests.harness import convert_to_python, run_eagerly

# The ids of "thé teas", by the vocabularies in tests/fixtures/make.py.
FORMAT_1_IDS = {
    "word_piece": [[5, 6, 7, 0]],
    "byte_pair": [[0, 1, 8, 9, 5, 6, 7]],
    "sentence_piece": [[1, 2, 3]],
    "text": [[0, 2, 5, 6, 7, 3]],
    "pair": [[2, 5, 6, 7, 3, 5, 3]],
    "masked": [[2, 4, 4, 4, 3]],
    "generator": [[4, 4, 4, 0]],
    "causal": [[2, 5, 6]],
    "answering": [[2, 5, 6, 7, 3, 5, 6, 3], [2, 5, 6, 7, 3, 6, 7, 3]],
    "tagging": [2, 5, 6, 7, 3],
}
FORMAT_2_IDS = FORMAT_1_IDS | {
    "chat": [[1, 5, 6, 7, 3]],
    "seq2seq": [[2, 2, 5, 6]],
    "corruption": [[2, 5, 8, 3]],
}
FORMAT_3_IDS = FORMAT_2_IDS | {
    "sampling": [[1, 2, 3]],
    "vectorization": [[2, 3, 4]],
    "preference": [[[2, 5, 1, 6, 7, 3, 0]] * 2],  # The joined word "teasthé" is unknown.
    "translation": [[2, 2, 1, 5]],
    "longest": [[2, 5, 6, 7, 3, 0]],
    "entities": [[3]],
}
EXPECTED_IDS = {1: FORMAT_1_IDS, 2: FORMAT_2_IDS, 3: FORMAT_3_IDS}


@pytest.mark.parametrize("version", sorted(EXPECTED_IDS.keys() - {1}))
def test_keras_file_gives_same_ids(version):
    model = keras.saving.load_model(FIXTURE_DIRECTORY / f"format_{version}.keras")
    with run_eagerly():
        assert convert_to_python(model(tf.constant(TEXTS))) == EXPECTED_IDS[version]


@pytest.mark.parametrize("version", EXPECTED_IDS)
def test_pickled_layers_give_same_ids(version):
    layers = pickle.loads((FIXTURE_DIRECTORY / f"format_{version}.pickle").read_bytes())
    with run_eagerly():
        actual = convert_to_python(compute_ids(layers, tf.constant(TEXTS)))
    assert actual == EXPECTED_IDS[version] | {"subclass": FORMAT_1_IDS["word_piece"]}
    assert layers["subclass"].language == "fr"


@pytest.mark.parametrize("version", sorted(EXPECTED_IDS.keys() - {1}))
def test_saved_directory_keeps_user_token(version):
    tokenizer = keras_tok.from_pretrained(FIXTURE_DIRECTORY / f"format_{version}")
    assert tokenizer("THÉ<x>teas", special_tokens_in_strings=True) == [5, 8, 6, 7]
    assert not tokenizer._spec.vocabulary.added_by_content["<x>"].pretrained


def test_format_1_model_loads_saves_and_exports_in_ascii_locale(run_python, tmp_path):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = run_python("-m", "tests.programs.saved_files", tmp_path, **ascii_locale)
    encoding, vocabulary_file_ids, results = json.loads(output)
    assert "utf" not in encoding.lower()
    assert vocabulary_file_ids == [[1]]
    assert results == dict.fromkeys(("loaded", "saved again", "pickled", "exported"), FORMAT_1_IDS)
