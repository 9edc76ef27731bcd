"""Helpers for the tests that save and load models."""

import zipfile

import keras

import keras_tok

serialize, deserialize = keras.saving.serialize_keras_object, keras.saving.deserialize_keras_object


@keras.saving.register_keras_serializable("tests")
class Wrapper(keras.layers.Layer):
    """A user-defined layer that serializes its sublayer as the Keras guide recommends."""

    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, x):
        return self.inner(x)

    def get_config(self):
        return super().get_config() | {"inner": serialize(self.inner)}

    @classmethod
    def from_config(cls, config):
        return cls(deserialize(config.pop("inner")), **config)


def save_and_load(model, directory, name="model.keras"):
    model.save(directory / name)
    return keras.saving.load_model(directory / name)


def read_saved_config(directory):
    with zipfile.ZipFile(directory / "model.keras") as file:
        return file.read("config.json").decode()


def build_small_tokenizer(*words, **options):
    return keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words], **options)


def build_text_input():
    return keras.Input((), dtype="string")
