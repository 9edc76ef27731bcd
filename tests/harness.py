"""Runs a layer through every interface that users call, and checks that they agree."""

import contextlib

import keras
import numpy as np
import tensorflow as tf


@contextlib.contextmanager
def run_eagerly():
    """Runs the ops one by one. For a single call, that takes a fraction of the time of tracing."""
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


def convert_to_python(value):
    """Converts any structure of tensors to dicts, lists, numbers and `str`."""
    if isinstance(value, dict):
        return {key: convert_to_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_python(item) for item in value]
    if isinstance(value, tf.RaggedTensor):
        return convert_to_python(value.to_list())
    if hasattr(value, "__array__"):
        return convert_to_python(np.asarray(value).tolist())
    return value.decode() if isinstance(value, bytes) else value


def convert_to_tensors(inputs):
    """Converts a batch, or each batch in a tuple or dict, to a tensor."""
    if isinstance(inputs, tuple):
        return tuple(map(convert_to_tensors, inputs))
    if isinstance(inputs, dict):
        return {key: convert_to_tensors(value) for key, value in inputs.items()}
    tensor = tf.ragged.constant(inputs)
    is_ragged = isinstance(tensor, tf.RaggedTensor) and len(set(map(len, inputs))) > 1
    return tensor if is_ragged else tf.constant(inputs)


def build_model(call, inputs):
    """Returns a functional model of `call`, for batches like `inputs`."""

    def create_input(tensor):
        is_ragged = isinstance(tensor, tf.RaggedTensor)
        return keras.Input(tuple(tensor.shape[1:]), dtype=tensor.dtype.name, ragged=is_ragged)

    symbolic = tf.nest.map_structure(create_input, convert_to_tensors(inputs))
    return keras.Model(symbolic, call(symbolic))


def assert_execution_modes_match(layer, inputs, directory, **arguments):
    """Returns `layer(inputs)`, and asserts that tf.data, a .keras file and an export agree."""
    with run_eagerly():  # The model that is loaded from the file covers the traced call.
        expected = convert_to_python(layer(inputs, **arguments))
    assert map_in_dataset(lambda x: layer(x, **arguments), inputs) == expected
    model = build_model(lambda x: layer(x, **arguments), inputs)
    assert_saved_models_match(model, inputs, expected, directory)
    return expected


def map_in_dataset(call, inputs):
    """Returns `call(inputs)` as Python values, computed by `Dataset.map`."""
    dataset = tf.data.Dataset.from_tensors((convert_to_tensors(inputs),)).map(call)
    return convert_to_python(next(iter(dataset)))


def assert_saved_models_match(model, inputs, expected, directory):
    """Asserts that a .keras file and an export of `model` return `expected` for `inputs`."""
    tensors = convert_to_tensors(inputs)
    model.save(directory / "model.keras")
    loaded = keras.saving.load_model(directory / "model.keras")
    assert convert_to_python(loaded(tensors)) == expected

    specs = tf.nest.map_structure(_build_batch_spec, tensors)
    model.export(directory / "export", verbose=False, input_signature=[specs])
    exported = tf.saved_model.load(directory / "export")
    assert convert_to_python(exported.serve(tensors)) == expected


def _build_batch_spec(tensor):
    spec_class = tf.RaggedTensorSpec if isinstance(tensor, tf.RaggedTensor) else tf.TensorSpec
    return spec_class([None, *tensor.shape[1:]], tensor.dtype)
