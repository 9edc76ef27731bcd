"""The preprocessors in Grain's `map` and `random_map`."""

import json

import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests.harness import convert_to_python, run_eagerly
from tests.preprocessors.small_vocabulary import build_tokenizer


def test_grain_feeds_jax_and_resumes_with_the_same_masks(run_python):
    results = json.loads(run_python("-m", "tests.programs.grain_pipelines", KERAS_BACKEND="jax"))
    labels, chats, masks = (results[name] for name in ("labels", "chats", "masks"))
    assert results["backend"] == "jax"
    assert (labels["token_ids"], labels["labels"]) == ([[2, 5, 3, 0], [2, 6, 6, 3]], [0, 1])
    assert chats["labels"] == [[5, 3, 8, 6, 3, 0], [3, 8, 6, 3, 0, 0]]
    assert chats["weights"] == [[0, 0, 0, 1, 1, 0], [0, 0, 1, 1, 0, 0]]
    assert all(last < first for first, last in (labels["losses"], chats["losses"]))
    assert masks["resumed"] == masks["all"][2:]
    assert len({str(epoch) for epoch in masks["all"]}) == 4


@pytest.mark.parametrize(
    ("name", "element"),
    [
        ("Text", ("tea", 1, 0.5)),
        ("Pair", (np.array(["hot"]), np.array(["tea"]), np.array([1]))),
        ("QuestionAnswering", (("?", "hot tea"), (4, 7))),
        ("TokenClassification", (["hot", "teas"], [1, 2])),
    ],
)
def test_labelled_element_is_unpacked(name, element):
    layer = getattr(keras_tok, f"{name}Preprocessor")(build_tokenizer(), None)
    with run_eagerly():
        assert convert_to_python(layer(element)) == convert_to_python(layer(*element))


def test_missing_text_is_not_a_label():
    with pytest.raises(TypeError, match="Expected text, but received nan"):
        keras_tok.TextPreprocessor(build_tokenizer())(("tea", float("nan")))


@pytest.mark.parametrize(
    ("name", "inputs"), [("SpanCorruptionPreprocessor", "tea " * 60), ("MaskGenerator", [6] * 60)]
)
def test_generator_seeds_the_result(name, inputs):
    tokenizer = build_tokenizer(special_tokens=tuple(f"<extra_id_{i}>" for i in range(9)))
    layer = getattr(keras_tok, name)(tokenizer)
    with run_eagerly():
        first, same, other = (
            convert_to_python(layer(inputs, np.random.default_rng(seed))) for seed in (1, 1, 2)
        )
    assert first == same != other
    with pytest.raises(TypeError, match="while a graph is traced"):
        tf.function(lambda: layer(inputs, seed=np.random.default_rng()), autograph=False)()
