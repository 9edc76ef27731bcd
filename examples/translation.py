"""Trains a small encoder-decoder model to translate.

A line of the file has a text and its translation, with a tab between them. A header must call its
second column "target".
"""

import itertools
import random

import keras
import numpy as np
import tensorflow as tf
import tiny_model

import keras_tok

SEQUENCE_LENGTH, HIDDEN_SIZE = 16, 48


def generate_sample() -> str:
    """Returns synthetic pairs. In Spanish, the adjective follows the noun."""
    counts = {"two": "dos", "three": "tres", "four": "cuatro", "five": "cinco", "six": "seis"}
    adjectives = {
        "hot": "calientes",
        "cold": "fríos",
        "sweet": "dulces",
        "green": "verdes",
        "good": "buenos",
    }
    drinks = {"teas": "tés", "coffees": "cafés", "juices": "zumos", "wines": "vinos"}
    verbs = {"I want": "Quiero", "I have": "Tengo", "We sell": "Vendemos", "They bring": "Traen"}
    lines = [
        f"{verb} {count} {adjective} {drink}\t"
        f"{verbs[verb]} {counts[count]} {drinks[drink]} {adjectives[adjective]}"
        for verb, count, adjective, drink in itertools.product(verbs, counts, adjectives, drinks)
    ]
    random.Random(0).shuffle(lines)
    return "\n".join(lines)


def parse_examples(text: str) -> list[list[str]]:
    return tiny_model.read_table(text, 2)


def build_encoder_decoder(vocabulary_size: int) -> keras.Model:
    inputs = source, source_mask, target = [
        keras.Input((SEQUENCE_LENGTH,), dtype="int32", name="encoder_token_ids"),
        keras.Input((SEQUENCE_LENGTH,), dtype="bool", name="encoder_padding_mask"),
        keras.Input((SEQUENCE_LENGTH,), dtype="int32", name="decoder_token_ids"),
    ]
    embed = keras.layers.Embedding(vocabulary_size, HIDDEN_SIZE)
    encoded = keras.layers.Bidirectional(keras.layers.GRU(HIDDEN_SIZE // 2, return_sequences=True))(
        embed(source)
    )
    decoded = keras.layers.GRU(HIDDEN_SIZE, return_sequences=True)(embed(target))
    decoded += keras.layers.MultiHeadAttention(2, HIDDEN_SIZE)(
        decoded, encoded, attention_mask=source_mask[:, None]
    )
    return keras.Model(
        inputs, keras.layers.Dense(vocabulary_size)(keras.layers.LayerNormalization()(decoded))
    )


def translate_texts(
    model: keras.Model, preprocessor: keras_tok.Seq2SeqPreprocessor, texts: list[str]
) -> list[str]:
    """Decodes greedily: each position gets the most probable token."""
    features = {
        name: np.array(value) for name, value in preprocessor.generate_preprocess(texts).items()
    }
    ids, is_prompt = features["decoder_token_ids"], features.pop("decoder_padding_mask")
    for position in range(1, SEQUENCE_LENGTH):
        predictions = model.predict_on_batch(features)[:, position - 1].argmax(-1)
        ids[:, position] = np.where(is_prompt[:, position], ids[:, position], predictions)
    has_ended = np.cumsum((ids == preprocessor.tokenizer.end_token_id) & ~is_prompt, axis=1) > 0
    return preprocessor.generate_postprocess(
        {"decoder_token_ids": ids, "decoder_padding_mask": ~has_ended}
    )


def main(argv: list[str] | None = None) -> None:
    args, training, held_out = tiny_model.load_examples(
        __doc__, parse_examples, generate_sample(), argv
    )
    sources, targets = map(list, zip(*training, strict=True))
    tokenizer = tiny_model.build_tokenizer(args.model, sources + targets)

    preprocessor = keras_tok.Seq2SeqPreprocessor(tokenizer, SEQUENCE_LENGTH, SEQUENCE_LENGTH)
    dataset = tf.data.Dataset.from_tensor_slices((sources, targets)).batch(256).map(preprocessor)
    model = build_encoder_decoder(tokenizer.vocabulary_size())
    tiny_model.train_model(model, dataset.unbatch(), 2 * args.epochs)

    sources, targets = map(list, zip(*held_out, strict=True))
    predictions = translate_texts(model, preprocessor, sources)
    print(f"{sources[0]} -> {predictions[0]}")
    print(f"Held-out accuracy: {np.mean(np.array(predictions) == targets):.2f}")


if __name__ == "__main__":
    main()
