"""Layers return the same outputs with JAX and PyTorch as with TensorFlow, and work in `fit`."""

import json
import pickle

import pytest

from tests import public_layers
from tests.harness import convert_to_python, run_eagerly


@pytest.mark.parametrize("backend", ["jax", pytest.param("torch", marks=pytest.mark.torch)])
def test_layers_work_eagerly_and_in_tf_data(backend, run_python, tmp_path):
    cases = {name: public_layers.build_layer(name) for name in public_layers.CLASS_NAMES}
    path = tmp_path / "layers.pickle"
    path.write_bytes(pickle.dumps(cases))
    stdout = run_python("-m", "tests.programs.other_backend", path, KERAS_BACKEND=backend)
    with run_eagerly():
        expected = {name: layer(inputs) for name, (layer, inputs) in cases.items()}
    assert json.loads(stdout) == {"backend": backend, "results": convert_to_python(expected)}


def test_jax_example_exports_model_with_tokenizer(run_python, tmp_path):
    lines = run_python("examples/jax_export.py", tmp_path).splitlines()
    jax_scores, exported_scores = (
        [float(score) for score in line.split()[1:]] for line in lines[-2:]
    )
    assert exported_scores == pytest.approx(jax_scores, abs=1e-5)
    assert exported_scores[0] > 0.5 > exported_scores[1]
