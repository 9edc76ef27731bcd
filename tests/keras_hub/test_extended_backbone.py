"""The manual's code that gives a keras-hub backbone an extended vocabulary."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import keras_tok

pytestmark = pytest.mark.keras_hub
MANUAL = Path(__file__).parents[2] / "docs/training.md"


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize(
    ("class_name", "sizes"),
    [("GPT2Backbone", (1, 2, 8, 8)), ("LlamaBackbone", (1, 2, 8, 8, 1))],
    ids=["tied", "untied"],
)
def test_old_logits_stay_and_a_new_logit_is_the_mean_of_its_parts(class_name, sizes):
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "o", "##k"])
    backbone = getattr(importlib.import_module("keras_hub").models, class_name)(3, *sizes)
    [code] = re.findall(r"```py\n(layer = backbone.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    names = {"keras_tok": keras_tok, "backbone": backbone, "tok": tokenizer}
    names["extended"] = tokenizer.extend_vocabulary(["ok"], 1)
    exec(code, names)

    inputs = {"token_ids": np.array([[1, 2, 0]]), "padding_mask": np.ones((1, 3), "int32")}
    expected, actual = (
        np.array(model.token_embedding(model(inputs), reverse=True))
        for model in (backbone, names["larger"])
    )
    np.testing.assert_allclose(actual[..., :3], expected, atol=1e-6)
    np.testing.assert_allclose(actual[..., 3], expected[..., 1:].mean(-1), atol=1e-6)
