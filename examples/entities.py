"""Trains a small tagger, and exports one SavedModel that takes strings and returns entities.

    python examples/entities.py DIRECTORY [--model HUB_ID]

The export needs only `tensorflow` and `tensorflow_text` to run.
"""

import argparse
import itertools

import keras
import tensorflow as tf

import keras_tok

LABEL_NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
PEOPLE = ["Ada Lovelace", "Zoë", "Alan Turing", "Grace"]
LOCATIONS = ["Lisbon", "New Delhi", "São Paulo", "Nairobi"]
SENTENCE_TEMPLATES = [
    "PER lives in LOC .",
    "In LOC , we met PER .",
    "PER left LOC",
    "LOC likes PER",
]
TEXTS = ["In São Paulo, we met Ada  Lovelace.", "we met", "Zoë left Lisbon"]


def generate_sentences() -> tuple[list[list[str]], list[list[int]]]:
    """Returns the words of synthetic sentences, and the label id of each word."""
    sentences, label_ids = [], []
    for template, person, location in itertools.product(SENTENCE_TEMPLATES, PEOPLE, LOCATIONS):
        entities = {"PER": person, "LOC": location}
        words, labels = [], []
        for field in template.split():
            for index, word in enumerate(entities.get(field, field).split()):
                words.append(word)
                labels.append(f"{'I' if index else 'B'}-{field}" if field in entities else "O")
        sentences.append(words)
        label_ids.append(list(map(LABEL_NAMES.index, labels)))
    return sentences, label_ids


def build_tokenizer(sentences: list[list[str]]) -> keras_tok.Tokenizer:
    words = sorted(set(itertools.chain.from_iterable(sentences)))
    return keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words])


def train_tagger(
    tokenizer: keras_tok.Tokenizer, sentences: list[list[str]], label_ids: list[list[int]]
) -> keras.Model:
    """Returns a model from token ids to the logits of each token."""
    tagger = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(tokenizer.vocabulary_size(), 16),
            keras.layers.Conv1D(len(LABEL_NAMES), 3, padding="same"),
        ]
    )
    preprocessor = keras_tok.TokenClassificationPreprocessor(tokenizer, None)
    features, labels, weights = preprocessor(sentences, label_ids)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    tagger.compile(keras.optimizers.Adam(0.05), loss)
    batches = tf.data.Dataset.from_tensors((features["token_ids"], labels, weights)).repeat(60)
    tagger.fit(batches, shuffle=False, verbose=0)
    return tagger


def build_serving_model(tokenizer: keras_tok.Tokenizer, tagger: keras.Model) -> keras.Model:
    """Returns a model from strings to entities."""
    # Training data comes as words. A request is raw text, so the offsets locate its words.
    preprocessor = keras_tok.TextPreprocessor(
        tokenizer, None, extra_features=["offsets", "word_ids"]
    )
    decoder = keras_tok.EntityDecoder(LABEL_NAMES)
    text = keras.Input((), dtype="string", name="text")
    features = preprocessor(text)
    logits = tagger(features["token_ids"])
    # A server returns only dense tensors, so the entities are padded and come with their counts.
    return keras.Model(text, decoder(text, features, logits, return_lengths=True))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", help="where to write the SavedModel")
    parser.add_argument("--model", help="the hub id or directory of a pretrained tokenizer")
    options = parser.parse_args(arguments)

    keras.utils.set_random_seed(0)
    sentences, label_ids = generate_sentences()
    tokenizer = (
        keras_tok.from_pretrained(options.model) if options.model else build_tokenizer(sentences)
    )
    model = build_serving_model(tokenizer, train_tagger(tokenizer, sentences, label_ids))
    model.export(options.output_directory, verbose=False)

    served = tf.saved_model.load(options.output_directory)
    response = served.signatures["serving_default"](text=tf.constant(TEXTS))
    columns = [response[name].numpy() for name in ("text", "label", "start", "end", "score")]
    for row, text in enumerate(TEXTS):
        print(text)
        for index in range(response["lengths"][row]):
            entity, label, start, end, score = (column[row, index] for column in columns)
            print(f"  {label.decode()} [{start}:{end}] {entity.decode()} ({score:.2f})")


if __name__ == "__main__":
    main()
