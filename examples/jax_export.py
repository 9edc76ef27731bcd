"""Trains a classifier with JAX, and exports it with its tokenizer as one model that takes strings.

    pip install jax
    python examples/jax_export.py OUTPUT_DIRECTORY

JAX has no string dtype, so the preprocessor runs in tf.data during training, and is combined with
the model only in the export.
"""

import argparse
import os
import tempfile

os.environ["KERAS_BACKEND"] = "jax"  # Keras reads this when it is imported.

import keras
import tensorflow as tf
from serving import REVIEWS, build_tokenizer

import keras_tok


def train_classifier(preprocessor):
    shape = (preprocessor.sequence_length,)
    inputs = {
        "token_ids": keras.Input(shape, dtype="int32", name="token_ids"),
        "segment_ids": keras.Input(shape, dtype="int32", name="segment_ids"),
        "padding_mask": keras.Input(shape, dtype="bool", name="padding_mask"),
    }
    tokens = keras.layers.Embedding(preprocessor.tokenizer.vocabulary_size(), 8)(
        inputs["token_ids"]
    )
    tokens += keras.layers.Embedding(2, 8)(inputs["segment_ids"])
    pooled = keras.layers.GlobalAveragePooling1D()(tokens, mask=inputs["padding_mask"])
    model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(pooled))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    reviews = tf.data.Dataset.from_tensors((list(REVIEWS), list(REVIEWS.values())))
    model.fit(reviews.map(preprocessor).repeat(60), verbose=0)
    return model


def export_model(model, preprocessor, output_directory):
    served = tf.Module()
    with tempfile.TemporaryDirectory() as temporary_directory:
        model.export(temporary_directory, verbose=False)
        served.model = tf.saved_model.load(temporary_directory)
    served.resources = preprocessor.tf_resources()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def predict(text):
        return {"score": served.model.serve(preprocessor(text))[:, 0]}

    # The exported JAX model holds no gradient, and serving needs none.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(served, output_directory, signatures=predict, options=options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", help="where to write the SavedModel")
    output_directory = parser.parse_args().output_directory

    keras.utils.set_random_seed(0)
    preprocessor = keras_tok.TextPreprocessor(build_tokenizer(REVIEWS), sequence_length=16)
    model = train_classifier(preprocessor)
    export_model(model, preprocessor, output_directory)

    texts = ["a great film", "dull"]
    served = tf.saved_model.load(output_directory)
    print("JAX:   ", *model(preprocessor(texts))[:, 0].tolist())
    scores = served.signatures["serving_default"](text=tf.constant(texts))["score"]
    print("export:", *scores.numpy().tolist())


if __name__ == "__main__":
    main()
