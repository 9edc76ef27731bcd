"""Format 1 files give the same results as when written. See tests/fixtures/README.md."""

import copy
import pickle
import shutil

import keras
import pytest
import tensorflow as tf

import keras_tok
from tests.fixtures.make import FIXTURE_DIRECTORY
from tests.harness import convert_to_python
from tests.saving import deserialize

pytestmark = pytest.mark.usefixtures("eager_execution")


@keras.saving.register_keras_serializable("tests", name="Disorderly")  # As in the fixture.
class ReverseOrderLayer(keras.layers.Layer):
    """Loads and calls its second sublayer, which stores only a handle, before the first."""

    def __init__(self, first, second, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = first, second

    def call(self, x):
        return self.first(x)["token_ids"], self.second(x)["token_ids"]

    @classmethod
    def from_config(cls, config):
        second = deserialize(config.pop("second"))
        second(tf.constant(["a"]))
        return cls(deserialize(config.pop("first")), second, **config)


@pytest.mark.colab
def test_handle_loads_before_its_tokenizer():
    model = keras.saving.load_model(FIXTURE_DIRECTORY / "format_1_handle_first.keras")
    wrapped, with_option = convert_to_python(model(tf.constant(["tea [SEP]"])))
    assert wrapped == [[[2, 4, 3]], [[2, 4, 1, 3]]]
    assert with_option == [[4, 3]]  # It was called as `tokenizer(text, True)`.


def test_pickled_causal_preprocessor_keeps_features_and_prompt_padding():
    preprocessor = pickle.loads((FIXTURE_DIRECTORY / "format_1_causal.pickle").read_bytes())
    assert convert_to_python(preprocessor.generate_preprocess("tea")) == {
        "token_ids": [2, 2, 1],
        "segment_ids": [0, 0, 0],
        "padding_mask": [False, False, True],
    }
    features = copy.deepcopy(preprocessor).generate_preprocess("tea")
    assert convert_to_python(features["token_ids"]) == [2, 2, 1]


def test_saved_directory_keeps_stages_and_features(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "format_1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text('{"model_type": "distilbert"}')
    tokenizer = keras_tok.from_pretrained(tmp_path)
    assert tokenizer("TÉA東京<x>") == [1, 2, 3, 4]
    assert not tokenizer._spec.vocabulary.added_by_content["<x>"].pretrained
    assert "segment_ids" in keras_tok.TextPreprocessor(tokenizer, 2)("tea")
