"""Trains a tiny language model on preference data with the DPO loss.

    python examples/dpo.py [preferences.jsonl] [--model HuggingFaceTB/SmolLM2-135M-Instruct]

Each line of the file has "prompt", "chosen" and "rejected": strings, or with a chat model's
tokenizer lists of messages. Without a file, it trains on generated examples.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path

import keras
import tensorflow as tf
from keras import ops

import keras_tok

KEYS = ("prompt", "chosen", "rejected")
BETA = 0.1  # A higher value keeps the policy closer to the reference model.


class DPOModel(keras.Model):
    """Trains `policy` against a frozen copy of it. Both map (batch, length) ids to logits."""

    def __init__(self, policy):
        super().__init__()
        self.policy, self.reference = policy, keras.models.clone_model(policy)
        self.reference.set_weights(policy.get_weights())
        self.reference.trainable = False
        self.margin = keras.metrics.Mean(name="margin")

    def call(self, features):
        """Returns the log-ratio of policy to reference for each pair, row, position and token."""
        batch_size, _, length = ops.shape(features["token_ids"])
        rows = ops.reshape(features["token_ids"], (-1, length))
        log_ratios = ops.log_softmax(self.policy(rows)) - ops.log_softmax(self.reference(rows))
        return ops.reshape(log_ratios, (batch_size, 2, length, -1))

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        log_ratios = ops.take_along_axis(y_pred, y[..., None], axis=-1)[..., 0]
        rewards = BETA * ops.sum(log_ratios * sample_weight, axis=-1)
        margins = rewards[:, 0] - rewards[:, 1]
        self.margin.update_state(margins)
        return -ops.mean(ops.log_sigmoid(margins))


def build_language_model(vocabulary_size):
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(vocabulary_size, 32),
            keras.layers.Conv1D(32, 8, padding="causal", activation="relu"),
            keras.layers.Dense(vocabulary_size),
        ]
    )


def generate_records():
    """Returns examples in which the polite answer is preferred."""
    drinks = ["tea", "milk", "water", "juice", "coffee", "cocoa", "cider", "soda"]
    questions = ["May I have some {}?", "Is there any {}?", "I would like {}.", "More {}, please."]
    return [
        {
            "prompt": question.format(drink),
            "chosen": f" Of course, here is your {drink}.",
            "rejected": f" Get your own {drink}.",
        }
        for drink, question in itertools.product(drinks, questions)
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="JSON lines; by default, generated data")
    parser.add_argument("--model", help="use the tokenizer of this hub id or directory")
    parser.add_argument("--length", type=int, default=64, help="the maximum tokens in a row")
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args(arguments)
    keras.utils.set_random_seed(0)

    records = generate_records()
    if options.file:
        with options.file.open(encoding="utf-8-sig") as lines:
            records = [json.loads(line) for line in lines if line.strip()]
    if len(records) < 2:
        parser.error(f"Found {len(records)} examples in {options.file}. Expected at least 2.")
    columns = tuple([record[key] for record in records] for key in KEYS)
    has_messages = not isinstance(records[0]["prompt"], str)

    if options.model:
        tokenizer = keras_tok.from_pretrained(options.model)
    elif has_messages:
        parser.error("Messages need a chat template. Pass a chat model as --model.")
    else:
        with warnings.catch_warnings(action="ignore"):  # Little text gives fewer tokens, and warns.
            tokenizer = keras_tok.WordPieceTokenizer.train(list(itertools.chain(*columns)), 4000)

    preprocessor = keras_tok.PreferencePreprocessor(tokenizer, options.length, padding="longest")
    dataset = tf.data.Dataset.from_tensor_slices(
        preprocessor.render(columns) if has_messages else columns
    )
    batch_size = max(min(len(records) // 5, 8), 1)
    batches = dataset.ragged_batch(batch_size).map(preprocessor)
    training_count = len(batches) * 4 // 5
    training, held_out = batches.take(training_count).shuffle(1000), batches.skip(training_count)

    model = DPOModel(build_language_model(tokenizer.vocabulary_size()))
    model.compile(keras.optimizers.Adam(0.005), jit_compile=False)
    history = model.fit(
        training, validation_data=held_out, epochs=options.epochs, shuffle=False, verbose=2
    )
    print("Held-out margins:", *(f"{margin:.3f}" for margin in history.history["val_margin"]))


if __name__ == "__main__":
    main()
