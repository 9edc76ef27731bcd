"""An example has the same loss alone and in a packed row."""

import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests import models
from tests.chat.templates import assistant, user
from tests.harness import run_eagerly

pytestmark = pytest.mark.keras_hub
BACKBONE_OPTIONS = {"num_layers": 1, "hidden_dim": 16, "intermediate_dim": 32}


@pytest.fixture(scope="module")
def hub_models():
    return importlib.import_module("keras_hub").models


@pytest.mark.parametrize("backend", [pytest.param("tensorflow", marks=pytest.mark.colab), "jax"])
def test_small_models_isolate_packed_examples(backend, run_python):
    stdout = run_python("-m", "tests.programs.packed_models", KERAS_BACKEND=backend)
    assert len(stdout.split()) == 5


@pytest.mark.hub
def test_smollm2_has_the_same_losses_alone_and_packed(hub_models):
    program = importlib.import_module("tests.programs.packed_models")
    backbone = hub_models.Backbone.from_preset(f"hf://{models.HUB_IDS['smollm2']}", dtype="float32")
    task = hub_models.Llama3CausalLM(backbone)
    chat = keras_tok.ChatPreprocessor(models.load_pretrained("smollm2"), 96)
    conversations = [[user(text), assistant("The code is 7391.")] for text in ("Code?", "Well?")]
    (packed,) = chat.pack(tf.data.Dataset.from_tensor_slices(chat.render(conversations))).batch(2)
    with run_eagerly():
        unpacked = chat(conversations)
    expected = program.compute_example_losses(task, unpacked)
    actual = program.compute_example_losses(keras_tok.build_packed_model(task), packed)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert program.compute_example_losses(task, packed)[1] < expected[1] / 2


def test_packed_model_round_trips_through_saving(hub_models, tmp_path):
    model = keras_tok.build_packed_model(
        hub_models.GPT2CausalLM(hub_models.GPT2Backbone(20, num_heads=2, **BACKBONE_OPTIONS))
    )
    model.save(tmp_path / "model.keras")
    features = dict.fromkeys(model.input, np.array([[1, 1, 2]], "int32"))
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(features), model(features))


def test_model_without_an_attention_mask_raises(hub_models):
    backbone = hub_models.GemmaBackbone(
        20, num_query_heads=2, num_key_value_heads=1, head_dim=8, **BACKBONE_OPTIONS
    )
    with pytest.raises(ValueError, match=r"GemmaCausalLM .* no `decoder_attention_mask`"):
        keras_tok.build_packed_model(hub_models.GemmaCausalLM(backbone))


def test_model_that_ignores_the_mask_raises(hub_models, monkeypatch):
    task = hub_models.GPT2CausalLM(hub_models.GPT2Backbone(20, num_heads=2, **BACKBONE_OPTIONS))
    task.set_weights([np.random.normal(0, 0.4, weight.shape) for weight in task.get_weights()])
    (layer,) = task.backbone.transformer_layers
    call = layer.call

    def call_without_mask(inputs, decoder_padding_mask=None, decoder_attention_mask=None):
        return call(inputs, decoder_padding_mask=decoder_padding_mask)

    monkeypatch.setattr(layer, "call", call_without_mask)
    with pytest.raises(ValueError, match="depend on its neighbour"):
        keras_tok.build_packed_model(task)
