"""Every public layer keeps its config and outputs when it is saved or copied."""

import copy
import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests import models, public_layers
from tests.harness import (
    assert_saved_models_match,
    build_model,
    convert_to_python,
    convert_to_tensors,
    map_in_dataset,
    run_eagerly,
)
from tests.saving import (
    Wrapper,
    build_small_tokenizer,
    build_text_input,
    deserialize,
    save_and_load,
    serialize,
)


@pytest.fixture
def mixed_float16():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


def serialize_to_json(layer):
    return json.dumps(serialize(layer), sort_keys=True)


@pytest.mark.parametrize("name", public_layers.CLASS_NAMES)
def test_layer_round_trips_through_saving_and_copying(name, tmp_path):
    layer, inputs = public_layers.build_layer(name)
    model = build_model(layer, inputs)
    clone = keras.models.clone_model(model)
    copies = [
        type(layer).from_config(layer.get_config()),
        deserialize(json.loads(json.dumps(serialize(layer)))),
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
    ]
    assert set(map(serialize_to_json, copies)) == {serialize_to_json(layer)}
    with run_eagerly():
        outputs = layer(inputs)
        expected = convert_to_python(outputs)
        assert convert_to_python(copies[-1](inputs)) == expected
        assert convert_to_python(clone(convert_to_tensors(inputs))) == expected
    assert map_in_dataset(layer, inputs) == expected

    if isinstance(outputs, tuple):  # A SavedModel's signature cannot nest its outputs.
        model = keras.Model(model.input, tf.nest.flatten(model.output))
        expected = convert_to_python(tf.nest.flatten(outputs))
    assert_saved_models_match(model, inputs, expected, tmp_path)


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["BytePairTokenizer", "PairPreprocessor", "MaskedLMPreprocessor"])
def test_wrapped_layer_round_trips_under_mixed_precision(name, tmp_path, request):
    layer, inputs = public_layers.build_layer(name)
    expected = convert_to_python(layer(inputs))
    request.getfixturevalue("mixed_float16")
    model = save_and_load(
        build_model(Wrapper(public_layers.build_layer(name)[0]), inputs), tmp_path
    )
    assert convert_to_python(model(convert_to_tensors(inputs))) == expected


def test_wrapper_round_trips_through_export_clone_and_pickle(tmp_path):
    wrapper = Wrapper(keras_tok.TextPreprocessor(build_small_tokenizer("tea"), 4))
    texts = tf.constant(["tea"])
    model = build_model(wrapper, ["tea"])
    model.export(tmp_path / "export", verbose=False)
    exported = tf.saved_model.load(tmp_path / "export")
    assert convert_to_python(exported.serve(texts)["token_ids"]) == [[2, 4, 3, 0]]
    for model_copy in (keras.models.clone_model(model), pickle.loads(pickle.dumps(model))):
        with run_eagerly():
            assert convert_to_python(model_copy(texts)["token_ids"]) == [[2, 4, 3, 0]]


@pytest.mark.colab
@pytest.mark.parametrize("has_input", [True, False])
@pytest.mark.usefixtures("mixed_float16")
def test_sequential_model_trains_saves_and_exports(has_input, tmp_path):
    tokenizer = models.build_tiny_tokenizer("word_piece", sequence_length=8)
    model = keras.Sequential(
        [
            *[build_text_input()] * has_input,
            tokenizer,
            keras.layers.Embedding(tokenizer.vocabulary_size(), 4),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(1),
        ]
    )
    texts = np.array(public_layers.TEXTS, object)
    model.compile("sgd", "mse")
    model.fit(texts, np.ones(3), verbose=0)
    expected = model.predict(texts, verbose=0)
    np.testing.assert_array_equal(
        save_and_load(model, tmp_path).predict(texts, verbose=0), expected
    )
    model.export(tmp_path / "export", verbose=False)
    exported = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(exported.serve(tf.constant(texts)), expected, atol=1e-3)


@pytest.mark.usefixtures("eager_execution")
def test_sequential_model_of_two_layers_round_trips(tmp_path):
    tokenizer = build_small_tokenizer("tea", "[MASK]", sequence_length=2)
    masker = keras_tok.MaskGenerator(tokenizer, **public_layers.MASK_ALL)
    model = save_and_load(keras.Sequential([build_text_input(), tokenizer, masker]), tmp_path)
    assert convert_to_python(model(tf.constant(["tea"]))[0]["token_ids"]) == [[5, 0]]


def test_shared_tokenizer_is_loaded_as_one_layer(tmp_path):
    tokenizer, text = build_small_tokenizer("tea"), build_text_input()
    preprocessors = [keras_tok.TextPreprocessor(tokenizer, length) for length in (3, 4)]
    model = save_and_load(keras.Model(text, [layer(text) for layer in preprocessors]), tmp_path)
    first, second = (model.get_layer(layer.name).tokenizer for layer in preprocessors)
    assert first is second is not tokenizer


@pytest.mark.usefixtures("eager_execution")
def test_legacy_h5_format_round_trips(tmp_path):
    tokenizer, text = build_small_tokenizer("tea"), build_text_input()
    outputs = [keras_tok.TextPreprocessor(tokenizer, n)(text)["token_ids"] for n in (3, 4)]
    model = save_and_load(keras.Model(text, outputs), tmp_path, "model.h5")
    assert convert_to_python(model(tf.constant(["tea"]))) == [[[2, 4, 3]], [[2, 4, 3, 0]]]


def test_copy_of_frozen_layer_is_not_trainable():
    layer = keras_tok.TextPreprocessor(build_small_tokenizer("tea"), 3, trainable=False)
    assert not copy.deepcopy(layer).trainable


@pytest.mark.parametrize("name", ["WordPieceTokenizer", "MaskGenerator", "ChatPreprocessor"])
def test_auto_jit_compile_disables_xla(name, monkeypatch):
    layer, inputs = public_layers.build_layer(name)
    # Keras disables XLA on a host with only CPUs, which would make this test pass vacuously.
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: [gpu])
    numeric_model = keras.Sequential([keras.layers.Dense(1)])
    model = build_model(Wrapper(layer), inputs)
    numeric_model.compile(jit_compile="auto")
    model.compile(jit_compile="auto")
    assert numeric_model.jit_compile and not model.jit_compile


@pytest.mark.parametrize("name", ["WordPieceTokenizer", "MaskGenerator", "ChatPreprocessor"])
def test_newer_format_version_raises(name):
    layer, _ = public_layers.build_layer(name)
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade keras_tok"):
        type(layer).from_config(layer.get_config() | {"format_version": 99})


@pytest.mark.colab
@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_tokenizer_works_after_global_seed_is_reset(tokenizer_type):
    """Setting the seed clears TensorFlow's kernel cache, and frees the kernels' resources."""
    tokenizer, texts = models.build_tiny_tokenizer(tokenizer_type), ["unheardof wordage"]
    expected = tokenizer(texts)
    keras.utils.set_random_seed(0)
    assert tokenizer(texts) == expected
