"""Checks of layers under a strategy with two replicas. `two_devices` runs them."""

import keras
import numpy as np
import tensorflow as tf

import keras_tok
from tests import models, public_layers
from tests.harness import convert_to_python, convert_to_tensors, run_eagerly

# Together, these layers have every type of table, kernel and variable.
LAYER_NAMES = ("BytePairTokenizer", "SentencePieceTokenizer", "MaskedLMPreprocessor")
TEXTS = models.ENGLISH[:16]


def check_replica_outputs(strategy):
    for name in LAYER_NAMES:
        with strategy.scope():
            layer, inputs = public_layers.build_layer(name)
        run_on_replicas = tf.function(lambda x, layer=layer: strategy.run(layer, (x,)))
        results = strategy.experimental_local_results(run_on_replicas(convert_to_tensors(inputs)))
        with run_eagerly():
            assert convert_to_python(results) == [convert_to_python(layer(inputs))] * 2, name


def check_training(strategy):
    with strategy.scope():
        tokenizer = models.get_tiny_tokenizer("word_piece")
        preprocessor = keras_tok.TextPreprocessor(tokenizer, 16)
        ids = keras.Input((16,), dtype="int32")
        tokens = keras.layers.Embedding(tokenizer.vocabulary_size(), 4)(ids)
        encoder = keras.Model(ids, keras.layers.Dense(1)(keras.layers.Flatten()(tokens)))
        encoder.compile("sgd", "mse")
        text = keras.Input((), dtype="string")
        model = keras.Model(text, encoder(preprocessor(text)["token_ids"]))

    dataset = tf.data.Dataset.from_tensor_slices((TEXTS, np.ones(16))).batch(8)
    # `fit` averages its first batch over the replicas, which it cannot do for strings or booleans.
    examples = dataset.map(preprocessor).map(lambda features, y: (features["token_ids"], y))
    losses = encoder.fit(examples.repeat(), epochs=3, steps_per_epoch=2, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    with run_eagerly():
        expected = encoder(preprocessor(TEXTS)["token_ids"])
    np.testing.assert_allclose(model.predict(dataset, verbose=0), expected, atol=1e-5)


def check_replicas_sample_different_masks(strategy):
    with strategy.scope():
        masker = keras_tok.MaskedLMPreprocessor(models.get_tiny_tokenizer("word_piece"), 64, seed=1)
    copies = tf.data.Dataset.from_tensors([" ".join(TEXTS)] * 2).map(masker)
    dataset_example = next(iter(strategy.experimental_distribute_dataset(copies)))
    step_example = tf.function(lambda: strategy.run(masker, (tf.constant(TEXTS),)))()
    for features, _, _ in (dataset_example, step_example):
        positions = strategy.experimental_local_results(features["mask_positions"])
        first, second = convert_to_python(positions)
        assert first != second
