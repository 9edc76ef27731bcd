"""Runs a masked-LM pipeline on the tf.data service, with a dispatcher and two worker processes.

    python examples/data_service.py [--model HUB_ID]

It starts all three on this machine, and stops them when it ends.
"""

import argparse
import contextlib
import socket
import subprocess
import sys
from pydoc_data.topics import topics

import tensorflow as tf

import keras_tok

service = tf.data.experimental.service

# The dataset's graph holds the vocabulary, so a worker needs neither files nor keras_tok.
WORKER_PROGRAM = """
import sys
import tensorflow as tf
import tensorflow_text

service = tf.data.experimental.service
dispatcher, port = sys.argv[1], int(sys.argv[2])
config = service.WorkerConfig(dispatcher, f"localhost:{port}", port, heartbeat_interval_ms=200)
worker = service.WorkerServer(config)
print("ready", flush=True)
sys.stdin.read()  # Returns when the parent process exits.
"""


class LocalCluster(contextlib.ExitStack):
    """Runs a dispatcher in this process and workers in subprocesses, until the context exits."""

    def __init__(self):
        super().__init__()
        self.dispatcher = service.DispatchServer()
        self.callback(self.dispatcher.stop)
        self.workers = {}

    def start_workers(self, ports):
        """Starts a worker on each port. One on the port of a dead worker takes over its tasks."""
        address = self.dispatcher.target.removeprefix("grpc://")
        for port in ports:
            command = [sys.executable, "-c", WORKER_PROGRAM, address, str(port)]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self.workers[port] = self.enter_context(worker)
            self.callback(worker.kill)
        if not all(self.workers[port].stdout.readline() for port in ports):
            raise RuntimeError("A worker exited before it was ready. Its error is above.")


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in sockets]


def build_masked_batches(texts, preprocessor):
    """Returns batches of (record indices, (features, labels, weights))."""
    records = tf.data.Dataset.from_tensor_slices((tf.range(len(texts)), texts))
    return records.batch(8).map(lambda indices, batch: (indices, preprocessor(batch)))


def distribute_dataset(dataset, cluster, sharding=service.ShardingPolicy.DYNAMIC):
    return dataset.apply(service.distribute(sharding, cluster.dispatcher.target))


def generate_unmasked_records(batches):
    """Yields (index, ids) of each record, with the masked ids restored from the labels."""
    for indices, (features, labels, weights) in batches.as_numpy_iterator():
        for row, index in enumerate(indices.tolist()):
            ids, is_selected = features["token_ids"][row].copy(), weights[row] > 0
            ids[features["mask_positions"][row][is_selected]] = labels[row][is_selected]
            yield index, ids.tolist()


def count_distinct_masks(text, preprocessor, cluster, copy_count=16):
    """Masks copies of `text` on every worker. Returns the counts of distinct and of all rows."""
    batches = distribute_dataset(
        build_masked_batches([text] * copy_count, preprocessor), cluster, service.ShardingPolicy.OFF
    )
    rows = [tuple(row) for _, example in batches for row in example[0]["token_ids"].numpy()]
    return len(set(rows)), len(rows)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="the hub id or directory of a tokenizer with a mask token")
    model = parser.parse_args(arguments).model

    texts = [text for topic in topics.values() for text in topic.split("\n\n")][:500]
    words = sorted({word for text in texts for word in text.lower().split()})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = (
        keras_tok.from_pretrained(model)
        if model
        else keras_tok.WordPieceTokenizer(vocabulary, lowercase=True)
    )
    preprocessor = keras_tok.MaskedLMPreprocessor(tokenizer, sequence_length=128)
    batches = build_masked_batches(texts, preprocessor)

    with LocalCluster() as cluster:
        cluster.start_workers(find_free_ports(2))
        received = sorted(generate_unmasked_records(distribute_dataset(batches, cluster)))
        distinct_count, row_count = count_distinct_masks(
            " ".join(texts[:20]), preprocessor, cluster
        )
    print(f"{len(received)} records arrived, of {len(texts)}.")
    print(
        "Each came once, with the ids of a local run:",
        received == [*generate_unmasked_records(batches)],
    )
    print(f"Two workers masked one text {row_count} times, in {distinct_count} different ways.")


if __name__ == "__main__":
    main()
