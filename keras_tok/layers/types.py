"""The types in the signatures of the public layers."""

from collections.abc import Iterable
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

type Nested[Item] = Item | list[Nested[Item]]
# In an eager call under JAX or PyTorch, a dense numeric result is a tensor of that backend.
type Tensor = tf.Tensor | tf.RaggedTensor | keras.KerasTensor
# A list, a NumPy array and a pandas Series are iterables.
type TextInput = str | bytes | Iterable[TextInput] | Tensor
type NumberInput = float | Iterable[NumberInput] | Tensor
type TextOutput = Nested[str] | Tensor
type IntegerOutput = Nested[int] | Tensor
type Features = dict[str, Tensor]
type Example = tuple[Features, Tensor, Tensor]  # With labels and weights, as `fit` takes it.
type LabeledFeatures = Features | tuple[Features, NumberInput] | Example
type Seed = NumberInput | np.random.Generator
type Side = Literal["right", "left"]
type Padding = Literal["max_length", "longest"]
type SequenceLength = int | Literal["auto"] | None
