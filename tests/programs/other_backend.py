"""Prints the outputs of pickled layers with the backend in KERAS_BACKEND, and trains a model."""

import json
import pickle
import sys
from pathlib import Path

import keras
import tensorflow as tf

import keras_tok
from tests import models
from tests.harness import convert_to_python, map_in_dataset, run_eagerly

results = {}
for name, (layer, inputs) in pickle.loads(Path(sys.argv[1]).read_bytes()).items():
    with run_eagerly():  # The tokenizer below covers the traced call.
        outputs = layer(inputs)
    leaves = keras.tree.flatten(outputs)
    assert all(isinstance(leaf, int) or keras.ops.is_tensor(leaf) for leaf in leaves), name
    results[name] = convert_to_python(outputs)
    assert map_in_dataset(layer, inputs) == results[name], name

tokenizer = models.build_tiny_tokenizer("byte_pair")
assert tokenizer.detokenize(keras.ops.convert_to_tensor(tokenizer(["naïve"]))) == ["naïve"]


class MaskedTokenPredictor(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding = keras.layers.Embedding(
            tokenizer.vocabulary_size(), tokenizer.vocabulary_size()
        )

    def call(self, features):
        positions = features["mask_positions"]
        return self.embedding(keras.ops.take_along_axis(features["token_ids"], positions, axis=1))


keras.utils.set_random_seed(0)
model = MaskedTokenPredictor()
model.compile(keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(True))
masker = keras_tok.MaskedLMPreprocessor(tokenizer, 32, seed=0)
dataset = tf.data.Dataset.from_tensor_slices(models.ENGLISH[:128]).batch(16).map(masker)
# A repeated dataset has one iterator for all epochs, so its graph is optimized only once.
losses = model.fit(dataset.repeat(), epochs=10, steps_per_epoch=8, verbose=0).history["loss"]
assert losses[-1] < 0.9 * losses[0], losses

print(json.dumps({"backend": keras.backend.backend(), "results": results}))
