import json
import runpy
from pathlib import Path

import pytest
import tensorflow as tf
from tokenizers import normalizers

from keras_tok.ops.core.text import ROW_MARKER, Text
from keras_tok.ops.normalizers.normal_forms import NormalForm
from tests import models

TOOL = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "make_unicode_tables.py"))


def format_all_characters(template):
    """Formats `template` with every Unicode scalar value, 500 values per row."""
    parts = [template.format(character) for character in TOOL["CHARACTERS"]]
    return ["".join(parts[start : start + 500]) for start in range(0, len(parts), 500)]


def test_generated_tables_are_current():
    tables, properties = (json.loads(path.read_bytes()) for path in TOOL["MAKERS"])
    assert tables == TOOL["make_tables"]()
    # Generating all properties takes minutes, and any new Unicode version changes this sample.
    sample = TOOL["make_properties"](only=["l", "cn", "han", r"\w"])
    assert sample == {name: properties[name] for name in sample}


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "bert-cased", "gpt2"])
def test_token_ids_match_reference_for_all_characters(name):
    texts = format_all_characters("a{0}b {0} ")
    expected = models.load_reference(name).encode_batch_fast(texts, add_special_tokens=False)
    assert models.load_pretrained(name)(texts) == [encoding.ids for encoding in expected]


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_form_matches_reference_for_all_characters(form):
    # Normalization changes no code point above U+30000.
    texts = format_all_characters("a{0}\u0323")[:400]
    texts += map(normalizers.NFKD().normalize_str, list(texts))
    joined = NormalForm(form)(Text.join(tf.constant(texts))).string.numpy()
    actual = [row.decode() for row in joined.split(ROW_MARKER)[1:-1]]
    assert actual == list(map(getattr(normalizers, form)().normalize_str, texts))
