"""Trains a small model that gives each word a label, such as a named entity type.

The file has one word per line, and a blank line after each sentence. A line is either
"word ... label", as in CoNLL-2003, or "number word label ...", as in Universal NER.
"""

import collections
import itertools
import random
import re

import keras
import numpy as np
import tensorflow as tf
import tiny_model

import keras_tok

Sentence = tuple[list[str], list[str]]  # Words and their labels.
_LABEL = re.compile(r"O|[BIESLU]-\S+|[A-Z$.,:#_]+|\d+")


def generate_sample() -> str:
    """Returns synthetic sentences about drinks and cities."""
    drinks = ["tea B-DRINK", "coffee B-DRINK", "hot B-DRINK\ncocoa I-DRINK", "lemonade B-DRINK"]
    cities = ["Lisbon B-LOC", "Nairobi B-LOC", "New B-LOC\nDelhi I-LOC", "São B-LOC\nPaulo I-LOC"]
    subjects = ["We", "They", "Tourists", "Sailors", "Students"]
    verbs = ["drank", "ordered", "spilled", "missed"]
    sentences = [
        f"{subject} O\n{verb} O\n{drink}\nin O\n{city}\n. O"
        for subject, verb, drink, city in itertools.product(subjects, verbs, drinks, cities)
    ]
    random.Random(0).shuffle(sentences)
    return "\n\n".join(sentences)


def parse_examples(text: str) -> list[Sentence]:
    blocks = ([line.strip() for line in block.split("\n")] for block in re.split(r"\n\s*\n", text))
    tables = [[split_columns(line) for line in block if line] for block in blocks]
    column_counts = collections.Counter(
        len(row) for table in tables for row in table if row[0][0] != "#"
    )
    column_count = max(column_counts, key=column_counts.__getitem__, default=2)
    tables = [[row for row in table if not is_comment(row, column_count)] for table in tables]
    rows = [row for table in tables for row in table]
    if invalid_row := next(
        (row for row in rows if len(row) != column_count or column_count < 2), None
    ):
        raise ValueError(
            f"the line {' '.join(invalid_row)!r} has {len(invalid_row)} columns. Expected a word "
            "and its label, with the same columns in every line and no title."
        )
    is_numbered = column_count > 2 and all(row[0].isdigit() for row in rows[1:])
    word_column, label_column = (1, 2) if is_numbered else (0, -1)
    if rows and (
        tiny_model.is_header(rows[0][label_column]) or (is_numbered and not rows[0][0].isdigit())
    ):
        next(filter(None, tables)).pop(0)
    return [
        ([row[word_column] for row in table], [row[label_column] for row in table])
        for table in tables
        if table
    ]


def split_columns(line: str) -> list[str]:
    """Splits a line, and removes a spreadsheet's quoting. A lone quote is a word."""
    columns = [column.strip() for column in line.split("\t" if "\t" in line else None)]
    return [
        c[1:-1].replace('""', '"') if len(c) > 2 and c[0] == c[-1] == '"' else c for c in columns
    ]


def is_comment(row: list[str], column_count: int) -> bool:
    """Whether a row is a comment. A word that starts with # has every column, and a label."""
    is_word = len(row) == column_count and _LABEL.fullmatch(row[-1])
    return row[0] == "-DOCSTART-" or (row[0].startswith("#") and not is_word)


def main(argv: list[str] | None = None) -> None:
    args, training, held_out = tiny_model.load_examples(
        __doc__, parse_examples, generate_sample(), argv
    )
    words, labels = map(list, zip(*training, strict=True))
    label_names = sorted({label for row in labels for label in row})
    label_ids = [list(map(label_names.index, row)) for row in labels]
    tokenizer = tiny_model.build_tokenizer(args.model, list(map(" ".join, words)))

    preprocessor = keras_tok.TokenClassificationPreprocessor(tokenizer, 96)
    columns = tf.ragged.constant(words), tf.ragged.constant(label_ids)
    dataset = tf.data.Dataset.from_tensor_slices(columns).ragged_batch(256).map(preprocessor)

    inputs, vectors = tiny_model.build_encoder(preprocessor)
    model = keras.Model(inputs, keras.layers.Dense(len(label_names))(vectors))
    tiny_model.train_model(model, dataset.unbatch(), args.epochs)

    words, labels = map(list, zip(*held_out, strict=True))
    features = preprocessor(words)
    predicted_ids = preprocessor.word_predictions(features, model.predict(features, verbose=0))
    # A word that did not fit in its row has the label -1.
    predictions = [[label_names[i] if i >= 0 else "?" for i in row] for row in predicted_ids]
    print(*(f"{word}/{label}" for word, label in zip(words[0], predictions[0], strict=True)))
    print(
        f"Held-out accuracy: {np.mean(np.concatenate(predictions) == np.concatenate(labels)):.2f}"
    )


if __name__ == "__main__":
    main()
