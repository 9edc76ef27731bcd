"""Streams training text from any source, and pre-tokenizes it as a tokenizer would."""

import codecs
import functools
import os
import reprlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.text import USER_TOKEN, Text, replace_invalid_utf8
from keras_tok.ops.pre_tokenizers.pipeline import PreTokenizationPipeline
from keras_tok.spec import TokenizerSpec
from keras_tok.training.progress import Progress

type TrainingData = tf.data.Dataset | os.PathLike[str] | Iterable[str | bytes | os.PathLike[str]]

# At this size, eager ops are as fast as a graph, and need no tracing.
_BATCH_BYTES = 2**20
_CONCURRENT_BATCHES = 2
_MAX_PATH_LENGTH = 4096
_MIN_WORDS_TO_MERGE = 2**18
_EXPECTED_DATA = (
    "Expected a tf.data.Dataset of strings, an iterable of strings, or `pathlib.Path`s."
)
_FIRST_MARKER = bytes([USER_TOKEN])


def count_words(
    data: TrainingData, spec: TokenizerSpec, progress: Progress
) -> tuple[list[bytes], np.ndarray]:
    """Returns the distinct words and their counts. Only they and a few batches are in memory."""
    partial_counts = [(tf.constant([], tf.string), tf.constant([], tf.int64))]
    for words, _, counts in _map_word_batches(data, spec, progress, tf.unique_with_counts):
        partial_counts.append((words, tf.cast(counts, tf.int64)))
        # Merging only when the new words outnumber the merged ones keeps the time linear.
        new_word_count = sum(len(words) for words, _ in partial_counts[1:])
        if new_word_count > max(len(partial_counts[0][0]), _MIN_WORDS_TO_MERGE):
            partial_counts = [_merge_counts(partial_counts)]
    words, counts = (tensor.numpy() for tensor in _merge_counts(partial_counts))
    # The trainer is faster on words that are roughly sorted.
    prefixes = words.astype("S8").view(">u8")
    order = np.argsort(prefixes, kind="stable")
    order = order[prefixes[order] < USER_TOKEN << 56]  # Markers are not words.
    return words[order].tolist(), counts[order]


def _merge_counts(partial_counts: list[tuple[tf.Tensor, tf.Tensor]]) -> tuple[tf.Tensor, tf.Tensor]:
    words, counts = (tf.concat(column, 0) for column in zip(*partial_counts, strict=True))
    distinct, indices = tf.unique(words)
    return distinct, tf.math.unsorted_segment_sum(counts, indices, tf.size(distinct))


def generate_passages(
    data: TrainingData, spec: TokenizerSpec, progress: Progress
) -> Iterator[bytes]:
    """Yields the normalized text between special tokens, for a spec with no pre-tokenizer."""
    for batch in _map_word_batches(data, spec, progress, tf.identity):
        yield from (passage for passage in batch.numpy().tolist() if passage < _FIRST_MARKER)


def split_row(row: bytes, max_bytes: int) -> Iterator[bytes]:
    """Splits before a space, or else between characters: b"ab cd", 4 -> b"ab", b" cd"."""
    start = 0
    while len(row) - start > max_bytes:
        end = row.rfind(b" ", start + 1, start + max_bytes + 1)
        if end < 0:
            ends = range(start + max_bytes, start + max_bytes - 4, -1)
            end = next((i for i in ends if row[i] & 0xC0 != 0x80), start + max_bytes)
        yield row[start:end]
        start = end
    yield row[start:]


def _map_word_batches(
    data: TrainingData, spec: TokenizerSpec, progress: Progress, reduce: Callable[[tf.Tensor], Any]
) -> Iterator[Any]:
    """Yields `reduce` of the words of each batch, in order. An added token is a marker."""
    pre_tokenize = PreTokenizationPipeline(spec)

    def process_batch(rows: np.ndarray) -> Any:
        with tf.device("CPU"):  # With a GPU, eager ops would copy the bytes between devices.
            text = tf.constant(rows)
            if not tf.reduce_all(tf.equal(replace_invalid_utf8(text), text)):
                raise ValueError(
                    "The training data is not UTF-8 text. If it is read from files, convert them, "
                    "or pass `open(path, encoding=...)` instead."
                )
            _, words = pre_tokenize(Text.join(text), match_special=True)
            return reduce(words.strings)

    # Ops release the GIL, so threads run in parallel. `Executor.map` would read all data first.
    with ThreadPoolExecutor(_CONCURRENT_BATCHES) as executor:
        pending: deque[Future] = deque()
        for rows in _generate_batches(_generate_rows(data)):
            pending.append(executor.submit(process_batch, rows))
            progress.update(sum(map(len, rows)))
            if len(pending) == _CONCURRENT_BATCHES:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _generate_batches(rows: Iterable[bytes]) -> Iterator[np.ndarray]:
    batch, byte_count = [], 0
    for row in rows:
        row = row.removeprefix(codecs.BOM_UTF8)  # `TextLineDataset` and `open` do not remove it.
        for part in split_row(row, _BATCH_BYTES) if len(row) > _BATCH_BYTES else (row,):
            batch.append(part)
            byte_count += len(part) + 1
            if byte_count >= _BATCH_BYTES:
                yield np.array(batch, object)
                batch, byte_count = [], 0
    if batch:
        yield np.array(batch, object)


def _generate_rows(data: Any) -> Iterator[bytes]:
    if isinstance(data, str | bytes):
        raise TypeError(
            f"Received the single string {reprlib.repr(data)} to train on. For a file, pass "
            "`pathlib.Path(name)`; for a text, put it in a list."
        )
    if isinstance(data, list | tuple) and data and all(map(_is_file_name, data)):
        raise TypeError(
            f"Received the file names {reprlib.repr(data)} as the text to train on. To read the "
            "files, pass `pathlib.Path(name)` for each."
        )
    if isinstance(data, os.PathLike):
        data = [data]
    elif isinstance(data, tf.data.Dataset):
        data = _batch_dataset(data)
    elif not isinstance(data, Iterable) or hasattr(data, "columns"):  # A table yields its header.
        raise TypeError(f"Received a {type(data).__name__} to train on. {_EXPECTED_DATA}")
    for item in data:
        if isinstance(item, str):
            yield item.encode(errors="surrogatepass")
        else:
            yield from _convert_to_rows(item)


def _is_file_name(item: Any) -> bool:
    return isinstance(item, str) and len(item) < _MAX_PATH_LENGTH and os.path.isfile(item)  # noqa: PTH113


def _convert_to_rows(item: Any) -> Iterable[bytes]:
    if isinstance(item, bytes):
        return [item]
    if isinstance(item, os.PathLike):
        return _read_lines(Path(item))
    if isinstance(item, tf.RaggedTensor):
        item = item.flat_values
    if isinstance(item, tf.Tensor) and item.dtype == tf.string:
        return np.ravel(np.array(item.numpy(), object)).tolist()
    if isinstance(item, list | np.ndarray):
        return _generate_rows(item)
    raise TypeError(f"The training data contains {reprlib.repr(item)}. {_EXPECTED_DATA}")


def _batch_dataset(dataset: tf.data.Dataset) -> tf.data.Dataset:
    element_spec = dataset.element_spec
    if getattr(element_spec, "dtype", None) != tf.string:
        raise TypeError(
            f"Received a dataset of {element_spec}. Expected only strings. Select the text first, "
            "as in `dataset.map(lambda text, label: text)`."
        )
    return dataset.batch(256) if element_spec.shape.rank == 0 else dataset


def _read_lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in iter(functools.partial(file.readline, _BATCH_BYTES), ""):
                yield line.removesuffix("\n").encode()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"Cannot train on {path}: it is not UTF-8 text ({error.reason}). Convert it, or pass "
            "`open(path, encoding=...)` instead."
        ) from error
