"""Loads the files in tests/fixtures, saves and loads them again, and prints their outputs."""

import json
import locale
import pickle
import sys
from pathlib import Path

import keras
import tensorflow as tf

import keras_tok
from tests.fixtures.make import FIXTURE_DIRECTORY, TEXTS
from tests.harness import convert_to_python

output_directory, texts = Path(sys.argv[1]), tf.constant(TEXTS)
model = keras.saving.load_model(FIXTURE_DIRECTORY / "format_1.keras")
model.save(output_directory / "resaved.keras")
model.export(output_directory / "export", verbose=False)
calls = {
    "loaded": model,
    "saved again": keras.saving.load_model(output_directory / "resaved.keras"),
    "pickled": pickle.loads(pickle.dumps(model)),
    "exported": (exported := tf.saved_model.load(output_directory / "export")).serve,
}
results = {name: convert_to_python(call(texts)) for name, call in calls.items()}

(output_directory / "vocab.txt").write_text("[UNK]\nthé\n", "utf-8")
vocabulary_file_ids = keras_tok.WordPieceTokenizer(output_directory / "vocab.txt")(["thé"])
print(json.dumps([locale.getpreferredencoding(), vocabulary_file_ids, results]))
