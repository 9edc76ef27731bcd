"""The tensor functions of a `SubwordVectorization` for one vocabulary, and its `adapt` input."""

import itertools
import os
import reprlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from keras_tok.formats.checks import check_spec
from keras_tok.layers.tensors import AnyTensor, convert_to_text, flatten
from keras_tok.layers.tracing import run_on_cpu
from keras_tok.ops.core.arrays import build_ragged
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.spec import TokenizerSpec
from keras_tok.tokenizers.pipeline import TokenizerPipeline
from keras_tok.training.vectorization import PADDING_ID

_STALE_GRAPH_MESSAGE = (
    "The vocabulary of a SubwordVectorization was replaced after this graph was traced, so the "
    "graph would return outdated ids. Call `dataset.map` or `model.compile` again."
)


class VectorizationPipeline(tf.Module):
    """Encodes and decodes with one vocabulary, which traced graphs hold as constants."""

    @run_on_cpu
    def __init__(self, spec: TokenizerSpec) -> None:
        super().__init__()
        check_spec(spec)
        self._tokenizer = TokenizerPipeline(spec)
        # Another thread is outside any distribution strategy, which would mirror the variable.
        with ThreadPoolExecutor(1) as executor:
            self._is_current = executor.submit(_create_flag).result()

    def invalidate(self) -> None:
        """Makes every graph that was traced with this pipeline raise an error."""
        self._is_current.assign(False)

    def encode(self, rows: tf.Tensor, length: int | None, ragged: bool) -> AnyTensor:
        """["hot teas", "tea"] -> [[2, 3, 4], [3, 0, 0]]"""
        rows = assert_condition(rows, self._is_current, _STALE_GRAPH_MESSAGE)
        encoding = self._tokenizer.encode(rows, match_special=False)
        ids = build_ragged(encoding.ids, encoding.row_splits)
        if ragged:
            return ids if length is None else ids[:, :length]
        return ids.to_tensor(PADDING_ID, shape=[None, length])

    def decode(self, ids: AnyTensor) -> AnyTensor:
        """[[2, 3, 4], [3, 0, 0]] -> ["hot teas", "tea"]"""
        texts = self._tokenizer.decode(ids, skipped_ids=(PADDING_ID,), skip_invalid=False)
        flat_texts, unflatten = flatten(texts)
        return unflatten(assert_condition(flat_texts, self._is_current, _STALE_GRAPH_MESSAGE))


@run_on_cpu
def _create_flag() -> tf.Variable:
    return tf.Variable(True, trainable=False)


def generate_batches(data: Any, batch_size: int, steps: int | None) -> Iterator[tf.Tensor]:
    """Yields the texts of what `TextVectorization.adapt` takes, as tensors with one axis."""
    texts = itertools.chain.from_iterable(map(_list_texts, _select_elements(data, steps)))
    return map(convert_to_text, itertools.batched(texts, batch_size, strict=False))


def _select_elements(data: Any, steps: int | None) -> Iterable[Any]:
    """Returns the first `steps` elements of `data`, without labels. Each holds any nested text."""
    if isinstance(data, str | bytes | os.PathLike | dict) or hasattr(data, "columns"):
        raise TypeError(
            f"Received data={reprlib.repr(data)}. Expected a list, array, dataset or iterable of "
            "strings. For a file, pass `tf.data.TextLineDataset(path)`; for a table, its column."
        )
    if isinstance(data, tf.data.Dataset):
        return _select_dataset_elements(data, steps)
    if isinstance(data, list | tuple | tf.RaggedTensor) or hasattr(data, "__array__"):
        if steps is not None:
            raise ValueError(
                f"Received steps={steps} with data of type {type(data).__name__}. `steps` counts "
                "the batches of a dataset or an iterable. Slice the data instead."
            )
        return [data]
    return map(_remove_labels, itertools.islice(data, steps))


def _select_dataset_elements(dataset: tf.data.Dataset, steps: int | None) -> Iterable[Any]:
    if steps is not None:
        dataset = dataset.take(steps)
    elif dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("Received an infinite dataset and steps=None. Pass `steps`.")
    text_spec = _remove_labels(dataset.element_spec)
    if getattr(text_spec, "dtype", None) != tf.string:
        raise TypeError(
            f"Received a dataset of {dataset.element_spec}. Expected strings, or tuples that "
            "start with strings. Select the text with `dataset.map`."
        )
    if isinstance(dataset.element_spec, tuple):
        dataset = dataset.map(tf.autograph.experimental.do_not_convert(lambda text, *_: text))
    # Iterating costs more for each element than for each text.
    return dataset.batch(256) if text_spec.shape.rank == 0 else dataset


def _remove_labels(element: Any) -> Any:
    return element[0] if isinstance(element, tuple) else element


def _list_texts(element: Any) -> list[str | bytes]:
    if isinstance(element, str | bytes):
        return [element]
    texts = convert_to_text(element)
    if isinstance(texts, tf.RaggedTensor):
        texts = texts.flat_values
    return np.ravel(np.array(texts.numpy(), object)).tolist()
