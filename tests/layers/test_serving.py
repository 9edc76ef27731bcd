"""An export contains only stock ops, and runs in a server's loader without logging errors."""

import json
import re
import subprocess
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import keras_tok
from examples import serving
from tests import models
from tests.chat.templates import get_preprocessor
from tests.harness import convert_to_python, run_eagerly

ROOT = Path(__file__).parents[2]
MODEL_NAMES = ("bert", "gpt2", "t5")
TEXTS = ["a great film", "a dull story", "", "naïve café"]


def query_server(*requests):
    """Returns the responses to (directory, inputs by signature) from a new process."""
    arguments = [json.dumps([str(directory), inputs]) for directory, inputs in requests]
    command = [sys.executable, "-m", "tests.programs.bare_server", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    log = result.stderr.partition("Loading\n")[2]
    assert result.returncode == 0, result.stderr[-4000:]
    assert not re.findall(r"(?m)^(?:E\d{4} |.*: E |ERROR).*|.*tfg\..*", log)
    return list(map(json.loads, result.stdout.splitlines()))


def list_ops(directory):
    saved = saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    return {node.op for node in nodes} - {function.signature.name for function in functions}


def test_example_runs_with_no_network(tmp_path, capsys):
    serving.main([str(tmp_path)])
    assert "detokenize: [b'a great film', b'dull']" in capsys.readouterr().out


@pytest.mark.hub
def test_exports_contain_stock_ops_and_run_in_a_server(tmp_path):
    requests, expected = [], []
    for name in MODEL_NAMES:
        serving.main([str(tmp_path / name), "--model", models.HUB_IDS[name]])
        reference = models.load_reference(name)
        ids = [reference.encode(text, add_special_tokens=False).ids for text in TEXTS]
        padded = tf.ragged.constant(ids).to_tensor(models.load_pretrained(name).padding_id)
        tokens = {"ids": convert_to_python(padded), "lengths": list(map(len, ids))}
        inputs = {"tokenize": {"text": TEXTS}, "predict": {"text": TEXTS}, "detokenize": tokens}
        requests.append((tmp_path / name, inputs))
        expected.append((tokens, reference.decode_batch(ids, skip_special_tokens=False)))
    for response, (tokens, texts) in zip(query_server(*requests), expected, strict=True):
        assert (response["tokenize"], response["detokenize"]["text"]) == (tokens, texts)
        assert response["predict"]["score"][0] > 0.5 > response["predict"]["score"][1]

    ops = set().union(*(list_ops(tmp_path / name) for name in MODEL_NAMES))
    assert not [op for op in ops if "PyFunc" in op]
    # An op that is not TensorFlow's must be one that the docs tell a server to have.
    docs = (ROOT / "docs/saving-and-serving.md").read_text("utf-8")
    text_ops = ops - set(dir(tf.raw_ops))
    assert text_ops and not [op for op in text_ops if f"`{op}`" not in docs]


@pytest.mark.colab
def test_model_exports_and_methods_run_in_a_server(tmp_path):
    tokenizer, chat = models.build_tiny_tokenizer("byte_pair"), get_preprocessor("headers", 24)
    masker = keras_tok.MaskedLMPreprocessor(tokenizer, 8, seed=1, mask_selection_rate=0)
    text = keras.Input((), dtype="string", name="text")
    model = keras.Model(text, tokenizer(text, return_lengths=True))
    model.export(tmp_path / "model", verbose=False)

    def call_methods(text):
        roles = tf.fill(tf.shape(text), "user")[:, None]
        prompts = chat.generate_preprocess({"role": roles, "content": text[:, None]})
        return {
            "prompt": prompts["token_ids"],
            "masked": masker(text)[0]["token_ids"],
            "chunks": tokenizer.chunk(text, 4)["text"].values,
            "loop": tf.map_fn(tokenizer.count, text, fn_output_signature=tf.int32),
            "offsets": tokenizer.tokenize_with_offsets(text)[1].values,
        }

    archive = keras.export.ExportArchive()
    for layer in (chat, masker):
        archive.track(layer)
    archive.add_endpoint("methods", call_methods, [tf.TensorSpec([None], tf.string, "text")])
    archive.write_out(str(tmp_path / "methods"), verbose=False)
    inputs = {"serving_default": {"text": TEXTS}}
    model_response, methods_response = query_server(
        (tmp_path / "model", inputs), (tmp_path / "methods", inputs)
    )
    ids = tf.RaggedTensor.from_tensor(
        *map(model_response["serving_default"].get, ("ids", "lengths"))
    )
    with run_eagerly():
        assert ids.to_list() == tokenizer(TEXTS)
        assert methods_response["serving_default"] == convert_to_python(
            call_methods(tf.constant(TEXTS))
        )
