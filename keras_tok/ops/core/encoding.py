"""The result of tokenizing a batch of texts."""

from typing import NamedTuple

import tensorflow as tf


class Encoding(NamedTuple):
    """The concatenated tokens of all rows. Every tensor is 1-D and int32."""

    ids: tf.Tensor
    row_splits: tf.Tensor  # Row i is `ids[row_splits[i]:row_splits[i + 1]]`.
    starts: tf.Tensor | None = None  # Offsets into the row's text, if requested.
    ends: tf.Tensor | None = None
    word_ids: tf.Tensor | None = None  # Zero-based in each row, if requested.
