"""Provides the clock, and the tasks that are the same for every implementation."""

import dataclasses
import itertools
import math
import os
import sys
import threading
import time

import numpy as np
import tensorflow as tf
from inputs import count_bytes, split_batches

MIN_SECONDS = 1  # A slow implementation processes only part of the text in this time.
CORE_COUNT = os.process_cpu_count()
_STRIDE_BYTES, _MIN_STRIDE, _MAX_STRIDE = 500_000, 8, 200


@dataclasses.dataclass
class Clock:
    """Accumulates the passes of one case."""

    seconds: float = 0
    cpu_seconds: float = 0
    byte_count: int = 0
    call_count: int = 0
    has_started: bool = False

    def wait_for_start(self):
        """Reports to `run.py` that the setup is done, and waits until no other worker runs."""
        if not self.has_started:
            print("{}", flush=True)
            sys.stdin.readline()
            self.has_started = True

    def time_each(self, function, items, sizes, limit=MIN_SECONDS):
        """Calls the function on each item, or until `limit` seconds have passed."""
        self.wait_for_start()
        start, cpu_start = time.perf_counter(), time.process_time()
        for item, size in zip(items, sizes, strict=False):
            function(item)
            self.byte_count, self.call_count = self.byte_count + size, self.call_count + 1
            if time.perf_counter() - start > limit:
                break
        self.seconds += time.perf_counter() - start
        self.cpu_seconds += time.process_time() - cpu_start

    def time_once(self, function, *arguments):
        """Returns the duration of one call in seconds, and its result."""
        self.wait_for_start()
        start = time.perf_counter()
        result = function(*arguments)
        return time.perf_counter() - start, result

    def compute_throughput(self):
        """Returns MB/s, and nanoseconds of CPU time per byte."""
        return {
            "speed": self.byte_count / self.seconds / 1e6,
            "cpu": self.cpu_seconds / self.byte_count * 1e9,
        }


def time_dataset(
    clock,
    function,
    elements,
    convert_to_tensors=tf.constant,
    *,
    warm_up_count=3,
    repeats=1,
    limit=MIN_SECONDS,
):
    """Times `dataset.map(function)`. Without `repeats`, the function sees each element once."""
    sizes = [count_bytes(element) for element in elements[warm_up_count:]] * repeats
    tensors = [convert_to_tensors(element) for element in elements]
    has_started = threading.Event()

    def wait_for_start():
        has_started.wait()
        yield from ()

    specs = tf.nest.map_structure(_build_relaxed_spec, tensors[0])
    first, barrier, rest = (
        tf.data.Dataset.from_generator(items, output_signature=specs)
        for items in (
            lambda: tensors[:warm_up_count],
            wait_for_start,
            lambda: tensors[warm_up_count:],
        )
    )
    rest = rest.cache()
    rest.reduce(0, lambda count, _: count + 1)
    rest = rest.repeat(repeats)
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # It would run ahead of the clock.
    mapped = (
        first.concatenate(barrier).concatenate(rest).map(function, num_parallel_calls=CORE_COUNT)
    )

    # Elements are pulled in strides, as handing each one to Python would cost more than making it.
    # One stride and the last few are untimed, so that the pipeline is full from start to end.
    stride = int(np.clip(_STRIDE_BYTES / np.mean(sizes), _MIN_STRIDE, _MAX_STRIDE))
    iterator = iter(mapped.skip(warm_up_count - 1).shard(stride, 0).with_options(options))
    next(iterator)
    clock.wait_for_start()
    has_started.set()
    next(iterator)
    strides = list(map(sum, split_batches(sizes[stride:-CORE_COUNT], stride)))
    if not strides:
        sys.exit("There is too little text to time. Pass some megabytes of each text.")
    clock.time_each(next, itertools.repeat(iterator), strides, limit)
    return clock.compute_throughput()


def _build_relaxed_spec(tensor):
    if isinstance(tensor, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None, None], tensor.dtype)
    return tf.TensorSpec([None] * tensor.shape.rank, tensor.dtype)


def build_ragged(rows, dtype=tf.int32):
    values = tf.constant(list(itertools.chain.from_iterable(rows)), dtype)
    return tf.RaggedTensor.from_row_lengths(values, [len(row) for row in rows])


def wrap_in_graph(encode):
    """Wraps a native library, which returns flat ids and row lengths, for `tf.data`."""

    def convert_to_arrays(batch):
        ids, lengths = encode(batch)
        return np.asarray(ids, np.int32), np.asarray(lengths, np.int64)

    def tokenize(texts):
        batch = texts if texts.shape.rank else texts[None]
        ids, lengths = tf.numpy_function(
            convert_to_arrays, [batch], [tf.int32, tf.int64], stateful=False
        )
        ids, lengths = tf.ensure_shape(ids, [None]), tf.ensure_shape(lengths, [None])
        return tf.RaggedTensor.from_row_lengths(ids, lengths, validate=False)

    return tokenize


def time_python_loop(clock, function, elements):
    """Times a plain loop, in which the function sees each element once."""
    function(elements[0])
    clock.time_each(function, elements[1:], list(map(count_bytes, elements[1:])))
    return clock.compute_throughput()


def time_calls(clock, function, items):
    function(items[0])
    clock.time_each(function, items[1:], itertools.repeat(0))
    return {"seconds": clock.seconds / clock.call_count}


def time_first_call(clock, load):
    """Times loading from disk, the first `tokenize` and the first `detokenize`."""

    def load_and_call():
        tokenizer = load()
        tokenizer.detokenize(tokenizer("Tea"))

    return {"seconds": clock.time_once(load_and_call)[0]}


def time_tokenizer_task(clock, task, tokenizer, lines):
    """Times a task that is called in the same way for every implementation."""
    short_texts = [line[: 20 + index % 40] for index, line in enumerate(lines[:20_000])]
    match task:
        case "batches of 1":
            return time_dataset(clock, tokenizer, lines[:8000], warm_up_count=50)
        case "batches of 8" | "batches of 32" | "batches of 256":
            return time_dataset(clock, tokenizer, split_batches(lines, int(task.split()[-1])))
        case "long stream":
            return time_dataset(clock, tokenizer, split_batches(lines), limit=math.inf)
        case "eager short string":
            return time_calls(clock, tokenizer, short_texts)
        case "eager detokenize":
            return time_calls(clock, tokenizer.detokenize, list(tokenizer(short_texts[:1000])) * 10)
    batches = split_batches(lines)[:27]  # No implementation has a cache for this.
    return time_dataset(
        clock, tokenizer.detokenize, batches, lambda b: build_ragged(tokenizer(b)), repeats=1000
    )


def time_vectorization(clock, task, layer_class, lines):
    """Adapts a vectorization layer to a tenth of the lines, and times it on the others."""
    layer = layer_class(max_tokens=20_000, output_sequence_length=128)
    layer.adapt(lines[: len(lines) // 10])
    batches = split_batches(lines[len(lines) // 10 :], int(task.split()[-1]))
    return time_dataset(clock, layer, batches)


def time_preprocessor_task(clock, task, preprocessor, lines):
    if task != "pair features":
        return time_dataset(clock, preprocessor, split_batches(lines))
    pairs = list(zip(split_batches(lines[::2]), split_batches(lines[1::2]), strict=False))
    # Without `y`, keras-hub would take the second texts for labels.
    return time_dataset(
        clock,
        lambda a, b: preprocessor((a, b), y=None),
        pairs,
        lambda pair: tuple(map(tf.constant, pair)),
    )
