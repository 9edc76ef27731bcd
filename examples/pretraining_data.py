"""Packs text files into TFRecord shards on tf.data service workers, and trains on the shards.

    python examples/pretraining_data.py OUTPUT_DIRECTORY corpus/*.txt corpus/*.jsonl

Each line is a document. In a .jsonl, .ndjson or .json file, it is an object with the key "text".
To resume a run that was killed, repeat its command.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import keras
import tensorflow as tf
import tqdm
from data_service import LocalCluster, find_free_ports

import keras_tok

service = tf.data.experimental.service

SEPARATOR = b"\xff"  # UTF-8 never contains this byte.
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ROWS_PER_RECORD, MAX_RECORDS = 256, 2**20
MAX_SHARD_BYTES = 2**26  # Its rows fit in `MAX_RECORDS`, and its records in one message.


def read_documents(path: Path, text_key: str) -> Iterator[bytes]:
    """Yields each document of a file that is not blank, in UTF-8."""
    is_json = path.suffix.lower() in JSON_SUFFIXES
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                text = line.removesuffix("\n")
                if "\0" in text:  # UTF-16 without a byte order mark decodes as UTF-8.
                    raise UnicodeError(f"line {line_number} contains NUL")
                if is_json and text.strip():
                    text = parse_json_text(text, text_key, f"Line {line_number} of {path}")
                if text.strip():
                    yield text.encode(errors="replace")  # JSON can escape a lone surrogate.
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Convert it.") from error


def parse_json_text(line: str, text_key: str, location: str) -> str:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{location} is not JSON ({error}). Expected one object a line."
        ) from error
    if not (isinstance(record, dict) and isinstance(record.get(text_key), str)):
        raise ValueError(f"{location} has no string under {text_key!r}. See --text-key.")
    return record[text_key]


def stage_inputs(args: argparse.Namespace, staging_directory: Path) -> int:
    """Copies the documents into one file for each shard, and returns the number of shards.

    TensorFlow has no JSON parser and cannot seek in a text file, so workers read these instead.
    """
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    documents = (text for path in args.files for text in read_documents(path, args.text_key))
    shard_count = 0
    with tqdm.tqdm(desc="Reading", unit="B", unit_scale=True, disable=None) as progress:
        while True:
            group, byte_count = [], 0
            for document in documents:
                group.append(document)
                byte_count += len(document)
                if byte_count >= args.shard_bytes:
                    break
            if not group:
                return shard_count
            (staging_directory / str(shard_count)).write_bytes(SEPARATOR.join(group))
            progress.update(byte_count)
            shard_count += 1


def prepare_run(args: argparse.Namespace, staging_directory: Path) -> list[Path]:
    """Returns the paths of all shards. It stages the inputs, unless an earlier run has."""
    settings = {
        "files": [[str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns] for p in args.files],
        **{
            name: vars(args)[name]
            for name in ("model", "sequence_length", "shard_bytes", "text_key")
        },
    }
    manifest_path = args.output_directory / "manifest.json"
    if not manifest_path.exists():
        if any(args.output_directory.glob("*.tfrecord")):
            raise ValueError(f"{args.output_directory} has other shards. Use a new directory.")
        if not (shard_count := stage_inputs(args, staging_directory)):
            raise ValueError(f"Found no text in {', '.join(map(str, args.files))}.")
        temporary_path = staging_directory / manifest_path.name
        temporary_path.write_text(json.dumps(settings | {"shard_count": shard_count}), "utf-8")
        temporary_path.replace(manifest_path)
    manifest = json.loads(manifest_path.read_text("utf-8"))
    if changed := [name for name, value in settings.items() if manifest.get(name) != value]:
        raise ValueError(
            f"{manifest_path} is from a run with other {' and '.join(changed)}. Repeat that "
            "run's command on unchanged files, or use a new directory."
        )
    return [args.output_directory / f"{i:05}.tfrecord" for i in range(manifest["shard_count"])]


def build_shard_dataset(
    preprocessor: keras_tok.CausalLMPreprocessor, staging_directory: Path, indices: list[int]
) -> tf.data.Dataset:
    """Returns a dataset with one element for each shard: its index and its records."""

    def pack_shard(index):
        content = tf.io.read_file(f"{staging_directory.resolve()}/" + tf.strings.as_string(index))
        documents = tf.data.Dataset.from_tensor_slices(tf.strings.split(content, SEPARATOR))
        # Without `prefetch`, tf.data fuses `map` and `batch`, and runs `MAX_RECORDS` steps.
        records = (
            preprocessor.pack(documents.batch(512))
            .map(serialize_rows)
            .prefetch(1)
            .batch(MAX_RECORDS)
        )
        return records.map(lambda batch: (index, batch))

    return tf.data.Dataset.from_tensor_slices(indices).flat_map(pack_shard)


def build_preprocessor(
    tokenizer: keras_tok.Tokenizer, sequence_length: int
) -> keras_tok.CausalLMPreprocessor:
    """Returns a preprocessor whose row is a whole record, since tf.data has a cost for each row."""
    return keras_tok.CausalLMPreprocessor(
        tokenizer,
        ROWS_PER_RECORD * sequence_length,
        padding_side="right",
        features=("token_ids", "padding_mask"),
    )


def serialize_rows(features, labels, weights) -> tf.Tensor:
    """Splits a long row into `ROWS_PER_RECORD` rows, and serializes those that have tokens."""
    ids, padding_mask, labels, weights = (
        tf.reshape(tensor, [ROWS_PER_RECORD, -1])
        for tensor in (features["token_ids"], features["padding_mask"], labels, weights)
    )
    row_count = tf.math.count_nonzero(padding_mask[:, 0])
    # The labels are the next ids, so only the last of each row is stored.
    columns = tf.concat([ids, labels[:, -1:]], 1), weights > 0
    return tf.io.serialize_tensor([tf.io.serialize_tensor(c[:row_count]) for c in columns])


def parse_rows(record: tf.Tensor, sequence_length: int):
    """Converts a record to the features, labels and weights of a batch of rows."""
    columns = tf.io.parse_tensor(record, tf.string)
    ids = tf.reshape(tf.io.parse_tensor(columns[0], tf.int32), [-1, sequence_length + 1])
    weights = tf.reshape(tf.io.parse_tensor(columns[1], tf.bool), [-1, sequence_length])
    # A document's last token has weight 0, so the next token starts a segment.
    segment_ids = tf.cumsum(tf.cast(~weights, tf.int32), axis=1, exclusive=True)
    features = {"token_ids": ids[:, :-1], "segment_ids": segment_ids}
    return features, ids[:, 1:], tf.cast(weights, tf.float32)


def write_shard(path: Path, records: Iterable[bytes], staging_directory: Path) -> None:
    """Writes a shard under a temporary name. The rename is atomic, so it is whole or absent."""
    temporary_path = staging_directory / path.name
    with tf.io.TFRecordWriter(str(temporary_path)) as writer:
        for record in records:
            writer.write(record)
    temporary_path.replace(path)


@contextlib.contextmanager
def start_cluster(worker_count: int) -> Iterator[str]:
    """Yields the address of a local dispatcher, and ends the process if a worker dies."""
    is_finished = threading.Event()

    def watch_workers():  # The job would wait for a dead worker forever.
        while not is_finished.wait(1):
            if any(worker.poll() is not None for worker in cluster.workers.values()):
                print("A worker died. Repeat the command to resume.", file=sys.stderr, flush=True)
                os._exit(1)

    with LocalCluster() as cluster:
        cluster.start_workers(find_free_ports(worker_count))
        cluster.callback(is_finished.set)
        threading.Thread(target=watch_workers, daemon=True).start()
        yield cluster.dispatcher.target


def write_shards(
    preprocessor: keras_tok.CausalLMPreprocessor,
    paths: list[Path],
    staging_directory: Path,
    dispatcher: str,
) -> None:
    """Writes the shards that do not exist yet. Those of a restarted worker are packed again."""
    distribute = service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher, compression=None)
    written_count = sum(path.exists() for path in paths)
    with tqdm.tqdm(
        desc="Packing", total=len(paths), initial=written_count, disable=None
    ) as progress:
        while indices := [index for index, path in enumerate(paths) if not path.exists()]:
            shards = build_shard_dataset(preprocessor, staging_directory, indices).apply(distribute)
            for index, records in shards.as_numpy_iterator():
                write_shard(paths[index], records, staging_directory)
                (staging_directory / str(index)).unlink()
                progress.update()


def train_model(paths: list[Path], vocabulary_size: int, sequence_length: int, steps: int) -> None:
    """Trains a bigram model. One with attention would also take `segment_ids`."""
    files = tf.data.Dataset.from_tensor_slices(list(map(str, paths))).shuffle(len(paths)).repeat()
    records = files.interleave(tf.data.TFRecordDataset, cycle_length=8)
    rows = records.map(lambda record: parse_rows(record, sequence_length)).unbatch()
    batches = rows.shuffle(8 * ROWS_PER_RECORD).batch(4).prefetch(2)

    token_ids = keras.Input((sequence_length,), dtype="int32", name="token_ids")
    vectors = keras.layers.Embedding(vocabulary_size, 32)(token_ids)
    model = keras.Model([token_ids], keras.layers.Dense(vocabulary_size)(vectors))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss)
    model.fit(batches, epochs=2, steps_per_epoch=max(steps // 2, 1), shuffle=False, verbose=2)


def parse_positive_integer(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, but received {text}")
    return int(text)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub id or directory")
    parser.add_argument("--text-key", default="text", help="the key of the text in JSON lines")
    parser.add_argument("--sequence-length", type=parse_positive_integer, default=1024)
    parser.add_argument(
        "--shard-bytes", type=parse_positive_integer, default=2**24, help="of text, for each shard"
    )
    parser.add_argument("--steps", type=int, default=20, help="batches to train on; 0 for none")
    cluster_options = parser.add_mutually_exclusive_group()
    cluster_options.add_argument("--workers", type=parse_positive_integer, default=2)
    cluster_options.add_argument(
        "--dispatcher", help="grpc://HOST:PORT of a service whose workers can read the directory"
    )
    args = parser.parse_args(argv)
    if args.shard_bytes > MAX_SHARD_BYTES:
        parser.error(
            f"Received --shard-bytes={args.shard_bytes}. Expected at most {MAX_SHARD_BYTES}."
        )

    staging_directory = args.output_directory / ".staging"
    try:
        tokenizer = keras_tok.from_pretrained(args.model)
        preprocessor = build_preprocessor(tokenizer, args.sequence_length)
        paths = prepare_run(args, staging_directory)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    missing = [index for index, path in enumerate(paths) if not path.exists()]
    if not all((staging_directory / str(index)).exists() for index in missing):
        parser.error(f"Shards were deleted from {args.output_directory}. Use a new directory.")
    print(f"Shards to write: {len(missing)} of {len(paths)}", flush=True)
    if missing:
        is_external = args.dispatcher is not None
        cluster = (
            contextlib.nullcontext(args.dispatcher) if is_external else start_cluster(args.workers)
        )
        with cluster as dispatcher:
            write_shards(preprocessor, paths, staging_directory, dispatcher)
    shutil.rmtree(staging_directory, ignore_errors=True)
    if args.steps > 0:
        train_model(paths, tokenizer.vocabulary_size(), args.sequence_length, args.steps)


if __name__ == "__main__":
    main()
