"""Small inputs that caused bugs in other tokenizers. The expected ids come from the references."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_tok
from tests import models
from tests.harness import convert_to_python

pytestmark = pytest.mark.colab


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize(
    ("model", "text", "ids"),
    [
        ("bert", "Tea is [MASK] today", [5572, 2003, 103, 2651]),
        ("bert", "HOT [MASK] [mask]", [2980, 103, 1031, 7308, 1033]),
        ("bert", "a\u00a0b", [1037, 1038]),
        ("bert", "straße", [2358, 27807]),
        ("bert", "a…", [1037, 1529]),
        ("bert", "a+b=$3 ☃", [1037, 1009, 1038, 1027, 1002, 1017, 100]),
        ("roberta", "<s>Hi</s>", [0, 30086, 2]),
        ("roberta", "Tea is <mask> today", [45866, 16, 50264, 452]),
        ("t5", "Tea <extra_id_0> hot", [8250, 32099, 1312]),
        ("gpt2", "a<|endoftext|>b", [64, 50256, 65]),
        ("gpt2", "a\n\nb", [64, 198, 198, 65]),
        ("gpt2", "x  'tis", [87, 220, 705, 48010]),
        ("gpt2", "a६b", [64, 24231, 105, 65]),
        ("gpt2", "ĴA", [128, 112, 32]),
        ("gpt2", "a\0b c", [64, 188, 65, 269]),
        ("smollm2", "a\r\nb", [81, 201, 198, 82]),
        ("smollm2", "a  1", [81, 256, 33]),
    ],
)
def test_ids_match_reference(model, text, ids):
    assert models.load_pretrained(model).tokenize(text, special_tokens_in_strings=True) == ids


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_text_does_not_produce_special_id_by_default():
    tokenizer, text = models.load_pretrained("gpt2"), "a<|endoftext|>b"
    assert 50256 not in tokenizer([text])[0]
    assert tokenizer.detokenize(tokenizer([text])) == [text]


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize(
    ("model", "text", "offsets"),
    [
        ("bert", "Café au lait", [(0, 4), (5, 7), (8, 11), (11, 12)]),
        ("gpt2", "a😀b", [(0, 1), (1, 2), (1, 2), (2, 3)]),
    ],
)
def test_offsets_match_reference(model, text, offsets):
    _, starts, ends = convert_to_python(models.load_pretrained(model).tokenize_with_offsets(text))
    assert list(zip(starts, ends, strict=True)) == offsets


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_detokenize_skips_special_tokens_and_replaces_incomplete_utf8():
    bert = models.load_pretrained("bert")
    assert bert.detokenize([101, 5572, 102, 0, 0], skip_special_tokens=True) == "tea"
    assert bert.detokenize(bert("we do not know")) == "we do not know"
    assert models.load_pretrained("gpt2").detokenize([64, 47249]) == "a\ufffd"


@pytest.mark.usefixtures("eager_execution")
def test_special_token_outside_proto_is_decoded():
    tokenizer = keras_tok.SentencePieceTokenizer(models.train_proto(400), special_tokens=["[MASK]"])
    assert tokenizer.detokenize([tokenizer.token_to_id("▁the"), 400]) == "the [MASK]"


@pytest.mark.usefixtures("eager_execution")
def test_merges_starting_with_hash_are_not_comments(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"#": 0, "##": 1, "###": 2}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n# #\n## #\n")
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    assert keras_tok.from_pretrained(tmp_path)(["###"]) == [[2]]


@pytest.mark.usefixtures("eager_execution")
def test_lowercase_keeps_accents_of_vocabulary():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "київ", "киів", "й", "и"], lowercase=True)
    assert tokenizer(["Київ й"]) == [[1, 3]]


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("contents", ["[UNK]\n\u2028\na\n", "\ufeff[UNK]\r\n\u2028\r\na\r\n"])
def test_vocabulary_file_splits_only_on_newlines(tmp_path, contents):
    (tmp_path / "vocab.txt").write_bytes(contents.encode())
    assert keras_tok.WordPieceTokenizer(tmp_path / "vocab.txt")(["a b"]) == [[2, 0]]


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_long_word_matches_reference():
    text = "z" * 50_000
    expected = models.load_reference("gpt2").encode(text).ids
    assert models.load_pretrained("gpt2")([text]) == [expected]


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_token_count_can_exceed_int16_range():
    texts = [f"x{index * 7919} y{index}" for index in range(20_000)]
    expected = models.load_reference("t5").encode_batch(texts, add_special_tokens=False)
    actual = models.load_pretrained("t5")(texts)
    # Segmentations with equal scores may have their tokens in another order.
    assert list(map(sorted, actual)) == [sorted(encoding.ids) for encoding in expected]


@pytest.mark.usefixtures("eager_execution")
def test_word_length_limit_counts_characters():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "д", "##д"])
    assert tokenizer(["д" * 100, "д" * 101]) == [[1] + [2] * 99, [0]]


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_output_structure_follows_input_structure(tokenizer_type):
    tokenizer = models.get_tiny_tokenizer(tokenizer_type)
    ids = tokenizer("hi")
    assert isinstance(ids, list)
    for batch in (["hi"], np.array(["hi"]), pd.Series(["hi"]), [b"hi"]):
        assert tokenizer(batch) == [ids]
    assert tokenizer([["hi", "hi"], []]) == [[ids, ids], []]
    assert tokenizer(tf.constant("hi")).numpy().tolist() == ids
    assert tokenizer(tf.constant(["hi"])).to_list() == [ids]
    assert tokenizer(tf.ragged.constant([["hi", "hi"], []])).to_list() == [[ids, ids], []]
    assert tokenizer.detokenize(tf.constant(ids)).numpy() == b"hi"
    assert tokenizer(keras.Input((), dtype="string")).shape == (None, None)


@pytest.mark.usefixtures("eager_execution")
def test_word_piece_tokens_hold_up_to_256_bytes():
    longest = "𐐨" * 64
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "b" * 300, "##" + longest])
    assert tokenizer(["a" + longest, "b" * 300]) == [[1, 3], [0]]  # The second is over 100 letters.
    with pytest.raises(ValueError, match="260 bytes, but WordPiece takes at most 256"):
        keras_tok.WordPieceTokenizer(["[UNK]", "𐐨" * 65])


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["bert", "bert-cased"])
def test_casing_is_inferred_from_vocabulary_file(name):
    tokenizer = keras_tok.WordPieceTokenizer(models.download_hub_file(name, "vocab.txt"))
    text = "Thé is Hot"
    assert tokenizer(text) == models.load_reference(name).encode(text, add_special_tokens=False).ids


def test_title_in_vocabulary_file_raises(tmp_path):
    (tmp_path / "vocab.txt").write_text("# My vocabulary\n[UNK]\ntea\n")
    with pytest.raises(ValueError, match="no title, comment or second column"):
        keras_tok.WordPieceTokenizer(tmp_path / "vocab.txt")
