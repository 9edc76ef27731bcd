"""Layers are built and run on the CPU, whatever devices the host has, and on replicas."""

import json

import keras
import pytest
import tensorflow as tf

from keras_tok import _requirements


@pytest.fixture(scope="module")
def two_device_results(run_python):
    return json.loads(run_python("-m", "tests.programs.two_devices"))


def test_layers_work_under_mirrored_strategy(two_device_results):
    assert two_device_results["replica_count"] == 2


def test_tensors_and_ops_are_on_first_cpu(two_device_results):
    devices = two_device_results["devices"]
    assert len(devices) > 100
    assert set(devices) == {"CPU:0"}


@pytest.mark.parametrize(
    ("backend", "has_memory_growth", "expected"),
    [("jax", False, [([], "GPU")]), ("jax", True, []), ("tensorflow", False, [])],
)
def test_gpus_are_hidden_from_tensorflow_under_another_backend(
    backend, has_memory_growth, expected, monkeypatch
):
    gpus, calls = [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")], []
    monkeypatch.setattr(keras.backend, "backend", lambda: backend)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: gpus)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: gpus)
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda _: None)
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", lambda _: has_memory_growth)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *args: calls.append(args))
    _requirements._hide_gpus_from_tensorflow()
    assert calls == expected
