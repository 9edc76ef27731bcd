"""Runs tensorflow-text's regular SentencePiece kernel on symbols instead of text."""

import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_tok.ops.core.arrays import take
from keras_tok.ops.models.kernel_protos import build_kernel_proto
from keras_tok.ops.models.symbols import find_word_splits

# Sampling runs on groups of words, which bounds the kernel's memory and its float32 score sums.
_WORDS_PER_STRING = 64


class SymbolKernel:
    """Joins units into larger symbols. Symbol i is `pieces[i]`, with the score `scores[i]`.

    The first `unit_count` pieces are the units. They have one character each.
    """

    def __init__(
        self, model_type: str, pieces: Sequence[str], scores: np.ndarray, unit_count: int
    ) -> None:
        self._proto = build_kernel_proto(model_type, list(map(str.encode, pieces)), scores)
        self._code_points = tf.constant(list(map(ord, pieces[:unit_count])))

    def build_encode_function(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """Builds the function from units to symbols.

        Call it in each graph, because TensorFlow never frees a kernel that was created eagerly.
        """
        kernel = self._create_kernel()
        return lambda units: kernel.tokenize(self._format_units(units, [0, tf.size(units)])).values

    def sample(self, units: tf.Tensor, alpha: float) -> tf.Tensor:
        """Returns random symbols for `units`. `alpha` is the parameter of `sentencepiece`."""
        string_starts = find_word_splits(units)[::_WORDS_PER_STRING]
        strings = self._format_units(units, tf.concat([string_starts, tf.shape(units)], 0))
        return self._create_kernel(nbest_size=-1, alpha=alpha).tokenize(strings).values

    def _create_kernel(self, **options: float) -> tensorflow_text.SentencepieceTokenizer:
        with tf.name_scope(self._resource_name):
            return tensorflow_text.SentencepieceTokenizer(self._proto, **options)

    @functools.cached_property
    def _resource_name(self) -> str:
        # In a loaded export, kernels with the same name share one resource.
        return f"kernel_{hashlib.sha256(self._proto).hexdigest()}"

    def _format_units(self, units: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.UnicodeEncode(
            input_values=take(self._code_points, units),
            input_splits=row_splits,
            output_encoding="UTF-8",
        )
