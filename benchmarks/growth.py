"""Prints how time and memory grow with worst-case input, with added tokens, and over new words.

    python benchmarks/growth.py

It reads the process's memory from /proc, and so needs Linux with glibc.
"""

import ctypes
import os
import random
import re
import string
import time
from pathlib import Path
from pydoc_data.topics import topics

# With oneDNN, TensorFlow keeps the memory that it frees, so one peak would hide the next.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import tensorflow as tf
from cases import MODELS

import keras_tok

SIZES = (10**5, 10**6, 10**7)
NAMES = ("BERT", "GPT-2", "T5")
RANDOM = random.Random(0)
ENGLISH = " ".join(" ".join(topics.values()).split())
UNITS = {
    "English": ENGLISH,
    "One word": "".join(RANDOM.choices(string.ascii_lowercase, k=100_003)),
    "One letter": "a",
    "One digit": "7",
    "Spaces": " ",
    "Spaces with newlines": " \n",
    "One emoji": "😀",
    "Combining marks": "\u0301\u0323",
    "Chinese without spaces": "".join(map(chr, RANDOM.choices(range(0x4E00, 0x6000), k=30_011))),
    "Special tokens": "<x>",
}


def read_memory_bytes(field):
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Memory that is free would hide growth.
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure_cost(tokenize, text):
    """Returns nanoseconds of CPU time and bytes of peak memory, per byte of the text."""
    rows, size = tf.constant([text]), len(text.encode())
    before = read_memory_bytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    start = time.process_time()
    tokenize(rows)
    seconds = time.process_time() - start
    return seconds / size * 1e9, (read_memory_bytes("VmHWM") - before) / size


def repeat_to_size(unit, size):
    return (unit * (size // len(unit.encode()) + 1)).encode()[:size].decode(errors="ignore")


def build_graph(name, added=("<x>",)):
    tokenizer = keras_tok.from_pretrained(
        MODELS[name], special_tokens=added, special_tokens_in_strings=True
    )
    signature = [tf.TensorSpec([None], tf.string)]
    tokenize = tf.function(lambda rows: tokenizer(rows).values, input_signature=signature)
    tokenize(tf.constant([ENGLISH[:20_000] + "é中" + added[0]]))
    return tokenize


def print_row(title, cells):
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def format_costs(costs):
    return ", ".join(f"{time:.0f}" for time, _ in costs) + f" ns; {costs[-1][1]:.0f}x"


def measure_added_tokens(name, count):
    tokens = [f"<{number * 7919:x}>" for number in range(count)]
    words = ENGLISH.split()
    text = " ".join(RANDOM.choice(tokens) if i % 10 == 0 else w for i, w in enumerate(words))
    return measure_cost(build_graph(name, tokens), repeat_to_size(text, 10**6))


def measure_new_words(tokenize, megabytes=1000):
    """Formats the process's memory after the first and the last tenth of a stream of new words."""

    def generate_words(seed):
        numbers = tf.random.stateless_uniform([256, 400], [seed, 0], 10**8, 10**9, tf.int64)
        return tf.strings.reduce_join(tf.strings.as_string(numbers), 1, separator=" ")

    sizes = (
        tf.data.Dataset.range(megabytes).map(generate_words).map(lambda r: tf.size(tokenize(r)), 2)
    )
    tenths = [read_memory_bytes("VmRSS") / 1e6 for _ in sizes.batch(megabytes // 10)]
    return f"{tenths[0]:.0f}, {tenths[-1]:.0f} MB"


def main():
    graphs = [build_graph(name) for name in NAMES]
    print_row("Input", NAMES)
    print_row("---", ["---"] * len(NAMES))
    for title, unit in UNITS.items():
        texts = [repeat_to_size(unit, size) for size in SIZES]
        print_row(
            title, [format_costs([measure_cost(graph, text) for text in texts]) for graph in graphs]
        )
    by_count = ([measure_added_tokens(name, n) for n in (10, 1000, 10_000)] for name in NAMES)
    print_row("1 MB with 10, 1,000 and 10,000 added tokens", map(format_costs, by_count))
    print_row("1 GB of new words: memory after 0.1 and 1 GB", map(measure_new_words, graphs))


if __name__ == "__main__":
    main()
