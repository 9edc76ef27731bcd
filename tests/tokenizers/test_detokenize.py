"""`detokenize` matches the reference, checks its ids, and works in every execution mode."""

import random

import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests import models
from tests.harness import assert_execution_modes_match, convert_to_python, run_eagerly
from tests.texts import SENTENCES


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "gpt2", "t5", "modernbert"])
@pytest.mark.parametrize("skip", [False, True])
def test_detokenize_matches_reference(name, skip):
    tokenizer, reference = models.load_pretrained(name), models.load_reference(name)
    if name == "bert":
        reference.decoder.cleanup = False
    generator = random.Random(0)
    # The mask token is excluded: it decodes with a leading space, unlike in the reference.
    special_ids = [i for i in tokenizer.special_token_ids if i != tokenizer.mask_token_id]
    rows = [
        generator.sample(range(200, 30_000), generator.randint(0, 6))
        + generator.sample(special_ids, 1)
        for _ in range(500)
    ]
    for row in rows:
        generator.shuffle(row)
    expected = reference.decode_batch(rows, skip_special_tokens=skip)
    # Small and large batches are decoded by different ops.
    assert tokenizer.detokenize(rows[:50], skip_special_tokens=skip) == expected[:50]
    assert tokenizer.detokenize(rows * 10, skip_special_tokens=skip) == expected * 10


@pytest.mark.hub
@pytest.mark.parametrize("invalid_id", [-100, 30522, 2**32 + 5572])
def test_ids_outside_vocabulary_raise_or_are_skipped(invalid_id):
    tokenizer = models.load_pretrained("bert")
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"id {invalid_id},.* size 30522"):
        tokenizer.detokenize([[5572], [5572, invalid_id]])
    assert tokenizer.detokenize([invalid_id, 5572], skip_invalid_ids=True) == "tea"


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint16])
def test_detokenize_accepts_any_rank_and_integer_dtype(dtype):
    tokenizer = models.load_pretrained("bert")
    assert tokenizer.detokenize(np.full((2, 1, 2), 5572, dtype)) == [["tea tea"]] * 2
    assert tokenizer.detokenize(np.zeros((2, 0), dtype)) == ["", ""]


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
@pytest.mark.parametrize("options", [{}, {"sequence_length": 9, "special_tokens_in_strings": True}])
def test_execution_modes_match(tokenizer_type, options, tmp_path):
    tokenizer = models.get_tiny_tokenizer(tokenizer_type, **options)
    texts = [*SENTENCES, "a [MASK] <mask>", *models.ENGLISH[:100]]
    ids = assert_execution_modes_match(tokenizer, texts, tmp_path)
    dataset = tf.data.Dataset.from_tensor_slices(texts).map(tokenizer).map(tokenizer.detokenize)
    with run_eagerly():
        expected = tokenizer.detokenize(ids)
    assert convert_to_python(list(dataset)) == expected


def test_output_over_2_gib_raises():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "b" * 10_000])
    assert tokenizer.detokenize(np.ones(300_000, np.int32)) == " ".join("a" * 300_000)
    with pytest.raises(tf.errors.InvalidArgumentError, match="over 2 GiB"):
        tokenizer.detokenize(np.full(300_000, 2))
