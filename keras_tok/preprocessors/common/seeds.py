"""Generates a seed for each call of a layer with random results."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from keras_tok.arguments import check_integer
from keras_tok.layers.tensors import convert_to_integers

_COUNTS_PER_SKIP = 256


class SeedGenerator(tf.Module):
    """With a seed the calls repeat from run to run, in order. Without one they never do."""

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self._seed = seed
        if seed is not None:
            # Another thread is outside any graph being traced and any distribution strategy.
            with ThreadPoolExecutor(1) as executor:
                self._calls = executor.submit(_create_counter).result()

    def generate_seed(self, ids: tf.Tensor) -> tf.Tensor:
        if self._seed is None:
            # `tf.random.uniform` would take the global seed, and then repeat in every epoch.
            return tf.raw_ops.RandomUniformInt(
                shape=[2],
                minval=tf.constant(0, tf.int64),
                maxval=tf.constant(tf.int64.max, tf.int64),
            )
        self._calls.read_value()  # An export keeps only the variables that it sees read.
        # This op counts atomically. So does `ResourceCountUpTo`, but its export cannot be loaded.
        state = tf.raw_ops.RngReadAndSkip(
            resource=self._calls.handle,
            alg=tf.random.Algorithm.PHILOX.value,
            delta=tf.constant(1, tf.uint64),
        )
        return mix_seed(ids, self._seed, state[0] // _COUNTS_PER_SKIP)


def mix_seed(ids: tf.Tensor, seed: tf.Tensor | int, call_index: tf.Tensor | int) -> tf.Tensor:
    """Returns a stateless seed that depends on `ids`, since tf.data workers share the others."""
    batch_hash = tf.bitcast(tf.fingerprint(tf.reshape(ids, [1, -1]))[0], tf.int64)
    return tf.stack([tf.bitwise.bitwise_xor(batch_hash, seed), call_index])


def check_seed(name: str, value: Any) -> int | None:
    return check_integer(name, value, minimum=0, maximum=2**63 - 1, optional=True)


def convert_seed(seed: Any) -> tf.Tensor | None:
    """Converts one or two integers, or a draw from a generator, to what stateless ops take."""
    if seed is None:
        return None
    if isinstance(seed, np.random.Generator):
        if not tf.executing_eagerly():
            raise TypeError(
                "Received a NumPy generator as `seed` while a graph is traced, which would fix one "
                "draw for all calls. Pass an integer tensor, as from `tf.data.Dataset.random`."
            )
        seed = seed.integers(tf.int64.max, size=2)
    seed = tf.cast(convert_to_integers(seed, "a seed"), tf.int64)
    if not (seed.shape.rank == 0 or seed.shape.is_compatible_with([2])):
        raise ValueError(f"Expected a seed of one or two integers, but its shape is {seed.shape}.")
    return tf.broadcast_to(seed, [2])


def _create_counter() -> tf.Variable:
    with tf.device("CPU"):
        return tf.Variable([0, 0, 0], trainable=False, dtype=tf.int64)
