"""Trains a small classifier of sentence pairs.

A line of the file has the first text, the second text and the label, with tabs between them.
A header must call its last column "label".
"""

import itertools
import random

import keras
import numpy as np
import tensorflow as tf
import tiny_model

import keras_tok


def generate_sample() -> str:
    """Returns synthetic pairs, whose texts agree if they name the same temperature."""
    drinks = ["tea", "coffee", "soup", "milk", "cider", "water", "cocoa", "broth"]
    containers = ["pot", "cup", "bowl", "jug", "flask", "kettle", "pan", "mug"]
    lines = [
        f"The {drink} in the {container} is {first}\t{second.title()} {drink} is what we have\t"
        + ("agree" if first == second else "contradict")
        for drink, container, first, second in itertools.product(
            drinks, containers, *[["hot", "cold"]] * 2
        )
    ]
    random.Random(0).shuffle(lines)
    return "\n".join(lines)


def parse_examples(text: str) -> list[list[str]]:
    rows = tiny_model.read_table(text, 3)
    labels = [label for _, _, label in rows]
    if rows and labels.count(labels[0]) == 1 and len(rows) > len(set(labels)):
        raise ValueError(
            f"only the first row has the label {labels[0]!r}. If it is a header, remove it or call "
            "that column 'label'. If not, move it down."
        )
    return rows


def main(argv: list[str] | None = None) -> None:
    args, training, held_out = tiny_model.load_examples(
        __doc__, parse_examples, generate_sample(), argv
    )
    label_names = sorted({label for _, _, label in training})
    first_texts, second_texts, labels = map(list, zip(*training, strict=True))
    tokenizer = tiny_model.build_tokenizer(args.model, first_texts + second_texts)

    preprocessor = keras_tok.PairPreprocessor(tokenizer, 64)
    pairs = tf.data.Dataset.from_tensor_slices(
        (first_texts, second_texts, list(map(label_names.index, labels)))
    )
    dataset = pairs.batch(256).map(preprocessor)

    inputs, vectors = tiny_model.build_encoder(preprocessor)
    pooled = keras.ops.max(vectors, axis=1)
    model = keras.Model(inputs, keras.layers.Dense(len(label_names))(pooled))
    tiny_model.train_model(model, dataset.unbatch(), args.epochs)

    first_texts, second_texts, labels = map(list, zip(*held_out, strict=True))
    logits = model.predict(preprocessor(first_texts, second_texts), verbose=0)
    predictions = np.array(label_names)[logits.argmax(-1)]
    print(f"{first_texts[0]} | {second_texts[0]} -> {predictions[0]}")
    print(f"Held-out accuracy: {np.mean(predictions == labels):.2f}")


if __name__ == "__main__":
    main()
