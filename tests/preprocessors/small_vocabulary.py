"""A tokenizer with 11 tokens, so that tests can list expected ids, and a model for its output."""

import functools

import keras
import tensorflow as tf

import keras_tok
from tests.harness import assert_execution_modes_match

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hot", "tea", "##s", "is", "?", "thé"]
PAD, UNK, CLS, SEP, MASK, HOT, TEA, S, IS, WHAT, THE = range(len(TOKENS))


@functools.cache
def build_tokenizer(**options):
    return keras_tok.WordPieceTokenizer(TOKENS, **options)


def assert_example_modes_match(layer, inputs, directory, **arguments):
    """Runs `assert_execution_modes_match` on a layer that returns (features, labels, weights).

    Keras can export such outputs only as a single dict.
    """

    def call_with_dict_output(x):
        features, labels, weights = layer(x, **arguments)
        return features | {"labels": labels, "weights": weights}

    features = assert_execution_modes_match(call_with_dict_output, inputs, directory)
    return features, features.pop("labels"), features.pop("weights")


def build_embedding_encoder():
    """Returns inputs and embeddings. The inputs are a list, so Keras ignores other features."""
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    return [ids], keras.layers.Embedding(len(TOKENS), 8)(ids)


def fit_and_get_losses(model, dataset, epochs=3):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    losses = loss if len(model.outputs) == 1 else [loss] * len(model.outputs)
    model.compile(keras.optimizers.SGD(0.5), losses)
    return model.fit(dataset, epochs=epochs, verbose=0, shuffle=False).history["loss"]


def get_shapes(structure):
    return tf.nest.map_structure(lambda item: list(item.shape), structure)


def build_dataset(*columns):
    return tf.data.Dataset.from_tensor_slices(columns if len(columns) > 1 else columns[0])
