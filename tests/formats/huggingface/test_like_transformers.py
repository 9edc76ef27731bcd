"""A directory gives the same results as in `AutoTokenizer`, also after `save_pretrained`.

Set DIRECTORIES to a seed count, or to a start and a stop seed, for a longer run.
"""

import os
import runpy
from pathlib import Path

import huggingface_hub
import pytest
from transformers import AutoTokenizer

import keras_tok
from keras_tok.formats.huggingface.classes import load_auto_tables
from tests import models
from tests.formats.comparison import apply_template
from tests.harness import convert_to_python
from tests.random_directories import NEW_TOKENS, write_random_directory
from tests.texts import SENTENCES

pytestmark = pytest.mark.usefixtures("eager_execution")

SEEDS = range(*map(int, os.environ.get("DIRECTORIES", "200").split()))
NON_ASCII_TEXT = "café au lait; naïve 東京"  # transformers would remove the space before a comma.
TEXTS = [*SENTENCES, "Tea", " The  value, 12", *(f"a {token} b{token}c" for token in NEW_TOKENS)]
TEXTS.append(NON_ASCII_TEXT)
REFERENCE_TOKEN_NAMES = {
    "start": ("bos", "cls"),
    "end": ("eos", "sep"),
    "pad": ("pad",),
    "mask": ("mask",),
    "sep": ("sep",),
}


@pytest.fixture(scope="module")
def checked_templates():
    """The templates for which a preprocessor has already run."""
    return set()


def assert_matches_reference(tokenizer, reference, texts, rows, decoded):
    assert rows == reference(texts, add_special_tokens=False)["input_ids"]
    assert tokenizer.vocabulary_size() == max(reference.get_vocab().values()) + 1
    template = tokenizer._spec.template
    for items, inputs in ((template.single, texts[:1]), (template.pair, texts[:2])):
        expected = reference(*inputs, return_token_type_ids=True)
        assert apply_template(items, rows) == (expected["input_ids"], expected["token_type_ids"])
    for token_type, names in REFERENCE_TOKEN_NAMES.items():
        ids = (getattr(reference, f"{name}_token_id") for name in names)
        expected_id = next((token_id for token_id in ids if token_id is not None), None)
        assert getattr(tokenizer, f"{token_type}_token_id") == expected_id
    assert tokenizer.chat_template == reference.chat_template
    assert tokenizer._spec.settings.padding_side == reference.padding_side
    ids = rows[texts.index(NON_ASCII_TEXT)]
    # The manual documents a difference in the prefix space.
    assert decoded.strip() == reference.decode(ids, clean_up_tokenization_spaces=False).strip()


def assert_preprocessor_applies_template(tokenizer, rows):
    preprocessor = keras_tok.TextPreprocessor(
        tokenizer, None, features=("token_ids", "segment_ids")
    )
    template = tokenizer._spec.template
    for items, inputs in ((template.single, TEXTS[0]), (template.pair, tuple(TEXTS[:2]))):
        token_ids, segment_ids = apply_template(items, rows)
        actual = convert_to_python(preprocessor(inputs, special_tokens_in_strings=True))
        assert actual == {"token_ids": token_ids, "segment_ids": segment_ids}


def check_directory(tokenizer, source, output_directory, checked_templates):
    reference = AutoTokenizer.from_pretrained(source)
    texts = TEXTS + [f"{token}a {token} b" for token in reference.all_special_tokens[:12]]
    rows = tokenizer(texts, special_tokens_in_strings=True)
    decoded = tokenizer.detokenize(rows[texts.index(NON_ASCII_TEXT)])
    assert_matches_reference(tokenizer, reference, texts, rows, decoded)
    # These features depend only on the ids and the template, and most templates repeat.
    if tokenizer._spec.template not in checked_templates:
        assert_preprocessor_applies_template(tokenizer, rows)
        checked_templates.add(tokenizer._spec.template)
    tokenizer.save_pretrained(output_directory)
    saved = AutoTokenizer.from_pretrained(output_directory)
    assert_matches_reference(tokenizer, saved, texts, rows, decoded)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_directory_matches_transformers(seed, tmp_path, checked_templates):
    write_random_directory(tmp_path, seed, "".join(TEXTS))
    output_directory = tmp_path / "saved" if seed % 2 else tmp_path
    tokenizer = keras_tok.from_pretrained(tmp_path)
    check_directory(tokenizer, tmp_path, output_directory, checked_templates)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["bert", "mpnet", "roberta", "whisper", "modernbert", "t5", "albert"]
)
def test_pretrained_directory_matches_transformers(name, tmp_path, checked_templates):
    # Given a hub id, `AutoTokenizer` would also request each optional file that does not exist.
    directory = huggingface_hub.snapshot_download(
        models.HUB_IDS[name],
        allow_patterns=["*.json", "*.txt", "*.model", "*.jinja"],
        ignore_patterns=["*/*"],
    )
    check_directory(models.load_pretrained(name), directory, tmp_path, checked_templates)


def test_generated_tables_are_current():
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools/make_transformers_tables.py"))
    assert load_auto_tables() == tool["make_tables"]()
