"""Shared code of the task examples: argument parsing, a tokenizer and a tiny encoder."""

import argparse
import csv
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import keras_tok

BATCH_SIZE = 32
_HIDDEN_SIZE = 32
_LAST_COLUMN_NAMES = {
    "label",
    "labels",
    "gold_label",
    "class",
    "tag",
    "ner",
    "target",
    "translation",
}


def load_examples(
    description: str,
    parse_examples: Callable[[str], list[Any]],
    sample: str,
    argv: list[str] | None,
) -> tuple[argparse.Namespace, list[Any], list[Any]]:
    """Returns the parsed arguments, the training examples, and the last fifth for testing."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="by default, a synthetic sample")
    parser.add_argument("--model", help="take the tokenizer of this hub id or directory")
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args(argv)
    keras.utils.set_random_seed(0)
    try:
        examples = parse_examples(
            args.file.read_text(encoding="utf-8-sig") if args.file else sample
        )
    except (OSError, ValueError) as error:
        parser.error(f"Cannot read {args.file}: {error}")
    if len(examples) < 2:
        parser.error(f"Found {len(examples)} examples in {args.file}. Expected at least 2.")
    training_count = len(examples) * 4 // 5
    return args, examples[:training_count], examples[training_count:]


def read_table(text: str, column_count: int) -> list[list[str]]:
    """Returns the rows of a spreadsheet's tab-separated text, without comments or header."""
    reader, rows = csv.reader(io.StringIO(text), "excel-tab", strict=True), []
    try:
        for fields in reader:
            fields = [field.strip() for field in fields]
            if not any(fields) or (fields[0].startswith("#") and not any(fields[1:])):
                continue
            if (
                len(fields) < column_count
                or any(fields[column_count:])
                or not fields[column_count - 1]
            ):
                raise ValueError(
                    f"line {reader.line_num} is {fields}. Expected {column_count} fields with tabs "
                    "between them, and no title."
                )
            rows.append(fields[:column_count])
    except csv.Error as error:
        raise ValueError(
            f"line {reader.line_num} has a stray quote ({error}). Put quotes around such a text, "
            "and double those in it."
        ) from error
    if rows and is_header(rows[0][-1]):
        return rows[1:]
    if name := next(filter(is_header, rows[0] if rows else ()), None):
        raise ValueError(f"its header is {rows[0]}. Move the column {name!r} to the end.")
    return rows


def is_header(last_column: str) -> bool:
    return last_column.lower() in _LAST_COLUMN_NAMES


def build_tokenizer(model: str | None, texts: list[str]) -> keras_tok.Tokenizer:
    """Returns the tokenizer of `model`, or else one that is trained on `texts`."""
    if model:
        return keras_tok.from_pretrained(model)
    with warnings.catch_warnings(action="ignore"):  # A small sample gives fewer tokens, and warns.
        return keras_tok.WordPieceTokenizer.train(texts, 4000)


def build_encoder(
    preprocessor: keras_tok.Preprocessor,
) -> tuple[list[keras.KerasTensor], keras.KerasTensor]:
    """Returns the model's inputs, and a vector for each token."""
    tokenizer, length = preprocessor.tokenizer, preprocessor.sequence_length
    # Given a list of named inputs, Keras selects their features and ignores the others.
    token_ids = keras.Input((length,), dtype="int32", name="token_ids")
    padding_mask = keras.Input((length,), dtype="bool", name="padding_mask")
    inputs = [token_ids, padding_mask]
    vectors = keras.layers.Embedding(tokenizer.vocabulary_size(), _HIDDEN_SIZE)(token_ids)
    if "segment_ids" in preprocessor.feature_names:
        inputs.append(keras.Input((length,), dtype="int32", name="segment_ids"))
        vectors += keras.layers.Embedding(2, _HIDDEN_SIZE)(inputs[-1])
    vectors += keras.layers.Conv1D(_HIDDEN_SIZE, 5, padding="same", activation="relu")(vectors)
    vectors = keras.layers.LayerNormalization()(vectors)
    vectors += keras.layers.MultiHeadAttention(2, _HIDDEN_SIZE // 2)(
        vectors, vectors, attention_mask=padding_mask[:, None]
    )
    vectors += keras.layers.Dense(_HIDDEN_SIZE, activation="relu")(vectors)
    return inputs, keras.layers.LayerNormalization()(vectors)


def train_model(model: keras.Model, dataset: tf.data.Dataset, epochs: int) -> None:
    """Trains on a dataset of single rows, with labels that are indices into the logits."""
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.005), tf.nest.map_structure(lambda _: loss, model.output))
    rows = dataset.cache()
    # Keras needs the cardinality, which for windows is known only after counting.
    row_count = sum(1 for _ in rows)
    batches = rows.apply(tf.data.experimental.assert_cardinality(row_count)).shuffle(row_count)
    model.fit(batches.batch(BATCH_SIZE), epochs=epochs, shuffle=False, verbose=2)
