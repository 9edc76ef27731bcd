"""Random pipelines give the same results as `tokenizers`, or are rejected for their regex.

Set PIPELINES to a seed count, or to a start and a stop seed, for a longer run. These tests trace
their graphs, and so cover in graph mode the components that test_read_json.py runs eagerly.
"""

import itertools
import json
import os
import re

import pytest
import tokenizers

import keras_tok
from tests.formats.comparison import apply_template, encode_with_reference
from tests.models import ENGLISH
from tests.random_pipelines import generate_pipeline
from tests.texts import MARKS, PLAIN, SENTENCES, generate_random_texts

SEEDS = range(*map(int, os.environ.get("PIPELINES", "20").split()))
TEXTS = [
    *ENGLISH[:10],
    *SENTENCES,
    *generate_random_texts(250, [*PLAIN, *MARKS, "<l>", "<r>", "word"]),
]
UNSUPPORTED_REGEX_PATTERN = "read again|gets wrong"
MAX_REJECTED_FRACTION = 0.1


def load_pipeline(reference, directory):
    """Returns the tokenizer for `reference`, or None if one of its regexes is unsupported."""
    reference.save(str(directory / "tokenizer.json"))
    try:
        return keras_tok.from_pretrained(directory, special_tokens_in_strings=True)
    except ValueError as error:
        assert re.search(UNSUPPORTED_REGEX_PATTERN, str(error))
        return None


def assert_encodings_match(reference, rows, starts, ends):
    """Asserts equal ids and offsets, except where two Unigram segmentations have equal scores."""
    model = json.loads(reference.to_str())["model"]
    scores = dict(enumerate(score for _, score in model["vocab"])) if "unk_id" in model else None

    def compute_score(ids):
        return sum(scores.get(token_id, 0) for token_id in ids)

    encodings = reference.encode_batch(TEXTS, add_special_tokens=False)
    for text, row, *offsets, expected in zip(TEXTS, rows, starts, ends, encodings, strict=True):
        if scores and row != expected.ids:
            assert abs(compute_score(row) - compute_score(expected.ids)) < 1e-4, text
        else:
            assert row == expected.ids, text
            assert list(zip(*offsets, strict=True)) == expected.offsets, text


def assert_decoded_texts_match(tokenizer, reference, rows):
    texts = tokenizer.detokenize(rows)
    # `tokenizers` decodes an added token to its normalized form, and keras_tok to its original one.
    normalized_ids = {
        token_id
        for token_id, token in reference.get_added_tokens_decoder().items()
        if token.normalized and reference.normalizer.normalize_str(token.content) != token.content
    }
    indices = [index for index, row in enumerate(rows) if normalized_ids.isdisjoint(row)]
    expected = reference.decode_batch([rows[i] for i in indices], skip_special_tokens=False)
    assert [texts[i] for i in indices] == expected != []
    stream = tokenizer.decode_stream()
    assert ["".join([*map(stream.step, row), stream.flush()]) for row in rows[:30]] == texts[:30]


def assert_templates_match(template, reference):
    texts = ["<l>", "<r> the <r>"]
    rows = encode_with_reference(reference, texts)
    assert all(rows)
    for items, inputs in ((template.single, texts[:1]), (template.pair, texts)):
        expected = reference.encode(*inputs)
        assert apply_template(items, rows) == (expected.ids, expected.type_ids)
        special_ids = [item.token_id for item in items if item.text_index is None]
        assert special_ids == list(itertools.compress(expected.ids, expected.special_tokens_mask))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pipeline_matches_reference_or_is_rejected(seed, tmp_path):
    reference = generate_pipeline(seed)
    tokenizer = load_pipeline(reference, tmp_path)
    if tokenizer is None:
        return  # The next test limits the number of these seeds.
    rows, starts, ends = tokenizer.tokenize_with_offsets(TEXTS)
    assert_encodings_match(reference, rows, starts, ends)
    assert_decoded_texts_match(tokenizer, reference, rows)
    assert_templates_match(tokenizer._spec.template, reference)

    tokenizer.save_pretrained(tmp_path / "saved")
    saved = tokenizers.Tokenizer.from_file(str(tmp_path / "saved/tokenizer.json"))
    actual, expected = (each.encode_batch(TEXTS) for each in (saved, reference))
    assert [encoding.ids for encoding in actual] == [encoding.ids for encoding in expected]


def test_few_random_pipelines_are_rejected(tmp_path):
    rejected = [seed for seed in SEEDS if load_pipeline(generate_pipeline(seed), tmp_path) is None]
    assert len(rejected) <= MAX_REJECTED_FRACTION * len(SEEDS), rejected
