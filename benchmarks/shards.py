"""Times examples/pretraining_data.py, from a text file to shards, with one in-process worker."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from inputs import count_bytes

EXAMPLES = Path(__file__).parents[1] / "examples"


def time_shards(clock, tokenizer, lines):
    sys.path.append(str(EXAMPLES))
    example, service = importlib.import_module("pretraining_data"), tf.data.experimental.service
    preprocessor = example.build_preprocessor(tokenizer, 1024)
    dispatcher = service.DispatchServer()
    address = dispatcher.target.removeprefix("grpc://")
    worker = service.WorkerServer(service.WorkerConfig(address, heartbeat_interval_ms=100))

    def write_shards(path):
        output_directory = path.with_suffix("")
        options = {"model": "", "sequence_length": 1024, "shard_bytes": 2**24, "text_key": "text"}
        args = argparse.Namespace(files=[path], output_directory=output_directory, **options)
        paths = example.prepare_run(args, output_directory / "staging")
        example.write_shards(preprocessor, paths, output_directory / "staging", dispatcher.target)

    with tempfile.TemporaryDirectory() as directory:
        warm_up_path, path = Path(directory, "warm_up.txt"), Path(directory, "corpus.txt")
        warm_up_path.write_text("\n".join(lines[:1000]), "utf-8")
        path.write_text("\n".join(lines[1000:]), "utf-8")
        write_shards(warm_up_path)
        clock.time_each(write_shards, [path], [count_bytes(lines[1000:])])
    worker.stop()
    dispatcher.stop()
    return clock.compute_throughput()
