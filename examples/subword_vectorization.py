"""Trains, saves and exports a classifier and a translation model with `SubwordVectorization`.

    python examples/subword_vectorization.py OUTPUT_DIRECTORY

The layer is used as keras.io's examples use `TextVectorization`. The data is synthetic.
"""

import argparse
import itertools
import random
import re
import string
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_tok import SubwordVectorization

MAX_TOKENS, SEQUENCE_LENGTH, HIDDEN_SIZE = 500, 8, 32
STRIPPED_CHARACTERS = re.escape(re.sub(r"[\[\]]", "", string.punctuation) + "¿¡")


@keras.saving.register_keras_serializable("examples")
def standardize_text(text: tf.Tensor) -> tf.Tensor:
    """Removes markup, and all punctuation but the brackets of "[start]" and "[end]"."""
    text = tf.strings.regex_replace(tf.strings.lower(text, "utf-8"), "<br />", " ")
    return tf.strings.regex_replace(text, f"[{STRIPPED_CHARACTERS}]", "")


def train_classifier() -> keras.Model:
    """Returns a model from raw reviews to the probability that each is positive."""
    labels = {"Wonderful": 1, "Delight": 1, "Charming": 1, "Dreadful": 0, "Bore": 0, "Awful": 0}
    reviews = list(itertools.product(labels, ["film", "story", "cast", "ending"]))
    texts = [f"{word}!<br />What a {noun}." for word, noun in reviews]
    dataset = tf.data.Dataset.from_tensors((texts, [labels[word] for word, _ in reviews]))

    vectorize = SubwordVectorization(
        MAX_TOKENS, standardize_text, output_mode="int", output_sequence_length=SEQUENCE_LENGTH
    )
    vectorize.adapt(dataset.map(lambda text, label: text))
    model = keras.Sequential(
        [
            keras.layers.Embedding(MAX_TOKENS, HIDDEN_SIZE, mask_zero=True),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    batches = dataset.map(lambda text, label: (vectorize(tf.expand_dims(text, -1)), label))
    model.fit(batches.repeat(40), shuffle=False, verbose=0)

    text = keras.Input((1,), dtype="string")
    return keras.Model(text, model(vectorize(text)))


def generate_translations() -> list[tuple[str, str]]:
    verbs = {"I want": "Quiero", "I have": "Tengo", "We sell": "Vendemos", "They bring": "Traen"}
    counts = {"two": "dos", "three": "tres", "four": "cuatro", "five": "cinco"}
    drinks = {"teas": "tés", "coffees": "cafés", "juices": "zumos", "wines": "vinos"}
    pairs = [
        (
            f"{verb} {count} {drink}!",
            f"[start] ¡{verbs[verb]} {counts[count]} {drinks[drink]}! [end]",
        )
        for verb, count, drink in itertools.product(verbs, counts, drinks)
    ]
    random.Random(0).shuffle(pairs)
    return pairs


def train_translator(pairs: list[tuple[str, str]]) -> tuple[keras.Model, SubwordVectorization]:
    """Returns a model from raw English and Spanish ids to next-id logits, and the Spanish layer."""
    english, spanish = map(list, zip(*pairs, strict=True))
    vectorize_english = SubwordVectorization(MAX_TOKENS, output_sequence_length=SEQUENCE_LENGTH)
    vectorize_spanish = SubwordVectorization(
        MAX_TOKENS, standardize_text, output_sequence_length=SEQUENCE_LENGTH + 1
    )
    vectorize_english.adapt(english)
    vectorize_spanish.adapt(spanish)

    def format_batch(english, spanish):
        spanish_ids = vectorize_spanish(spanish)
        return (vectorize_english(english), spanish_ids[:, :-1]), spanish_ids[:, 1:]

    source_ids, target_ids = (keras.Input((SEQUENCE_LENGTH,), dtype="int64") for _ in range(2))
    encoded = keras.layers.Embedding(MAX_TOKENS, HIDDEN_SIZE)(source_ids)
    decoded = keras.layers.Embedding(MAX_TOKENS, HIDDEN_SIZE)(target_ids)
    decoded += keras.layers.MultiHeadAttention(2, HIDDEN_SIZE)(decoded, encoded)
    logits = keras.layers.Dense(vectorize_spanish.vocabulary_size())(decoded)
    model = keras.Model((source_ids, target_ids), logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss)
    batches = tf.data.Dataset.from_tensors((english, spanish)).map(format_batch)
    model.fit(batches.repeat(100), shuffle=False, verbose=0)

    text = keras.Input((1,), dtype="string")
    translator = keras.Model((text, target_ids), model((vectorize_english(text), target_ids)))
    return translator, vectorize_spanish


def translate_text(predict, vectorize_spanish: SubwordVectorization, text: str) -> str:
    """Decodes greedily. It appends ids, since a subword such as "##s" is not a word of its own."""
    ids = np.array(vectorize_spanish(["[start]"])[:, :-1])
    end_id = vectorize_spanish.get_vocabulary().index("[end]")
    for position in range(1, SEQUENCE_LENGTH):
        next_id = np.argmax(predict((tf.constant([[text]]), tf.constant(ids)))[0, position - 1])
        if next_id == end_id:
            break
        ids[0, position] = next_id
    return vectorize_spanish.detokenize(ids[0, 1:])


def save_and_export(model: keras.Model, path: Path):
    """Returns the model as loaded from a .keras file, and as loaded from a SavedModel."""
    model.save(path.with_suffix(".keras"))
    model.export(path, verbose=False)
    return keras.saving.load_model(path.with_suffix(".keras")), tf.saved_model.load(path)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path, help="where to write the models")
    output_directory = parser.parse_args(argv).output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)

    # `adapt` saw neither of these words, but their first subwords tell the label.
    reviews = tf.constant([["Delighted"], ["Bored"]])
    loaded, exported = save_and_export(train_classifier(), output_directory / "classifier")
    print("Loaded scores:  ", *np.round(loaded(reviews)[:, 0], 3))
    print("Exported scores:", *np.round(exported.serve(reviews)[:, 0], 3))

    (text, _), *pairs = generate_translations()
    translator, vectorize_spanish = train_translator(pairs)
    loaded, exported = save_and_export(translator, output_directory / "translator")
    print("Held-out text:       ", text)
    print("Loaded translation:  ", translate_text(loaded, vectorize_spanish, text))
    print("Exported translation:", translate_text(exported.serve, vectorize_spanish, text))


if __name__ == "__main__":
    main()
