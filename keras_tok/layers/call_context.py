"""Reads the `training` argument of the enclosing Keras call."""

import functools

import keras


class _TrainingReader(keras.layers.Layer):
    """A model passes `training` to its layers only through `Layer.__call__`, which this keeps."""

    def call(self, training: bool | None = None) -> bool | None:
        return training


def get_context_training() -> bool | None:
    """Returns `training` of the model or layer that is being called, or None outside any."""
    return _create_reader()()


@functools.cache
def _create_reader() -> _TrainingReader:
    reader = _TrainingReader(name="training_reader")
    reader.built = True
    return reader
