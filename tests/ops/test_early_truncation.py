"""Early truncation never changes a result, and the size of a batch is limited."""

import pytest
import tensorflow as tf

from keras_tok.ops.encoder import MAX_BATCH_BYTES
from tests import models
from tests.harness import run_eagerly
from tests.texts import SENTENCES, generate_random_texts

LONG_TEXTS = [
    " ".join(models.ENGLISH[:40]),
    " ".join(SENTENCES * 30),
    "a" + " " * 3000 + "b c d e f g h i j k l m n o p q",
    "internationalization " * 200,
    "中文" * 2000,
    "x " * 90 + "<two words>" * 50,
    "short",
]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "roberta", "t5", "modernbert"])
@pytest.mark.parametrize("added_tokens", [[], ["<two words>"]])
@run_eagerly()
def test_truncated_output_is_a_prefix_of_the_full_output(name, added_tokens):
    # `with_added_tokens` returns a copy, so the shared tokenizer keeps its `sequence_length`.
    tokenizer = models.load_pretrained(name).with_added_tokens(added_tokens, special=False)
    texts = LONG_TEXTS + [" ".join(generate_random_texts(100, seed=seed)) for seed in range(50)]
    full_outputs = tokenizer.tokenize_with_offsets(texts)
    tokenizer.sequence_length = 16
    outputs = tokenizer.tokenize_with_offsets(texts)
    paddings = (tokenizer.padding_id, 0, 0)
    for actual, full_rows, padding in zip(outputs, full_outputs, paddings, strict=True):
        assert actual.numpy().tolist() == [(row + [padding] * 16)[:16] for row in full_rows]


def test_batch_over_the_byte_limit_raises():
    rows = tf.fill([129], "a" * 2**20)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"limit is {MAX_BATCH_BYTES}"):
        models.get_tiny_tokenizer("word_piece")(rows)
