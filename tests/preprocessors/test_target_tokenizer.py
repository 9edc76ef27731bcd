"""`Seq2SeqPreprocessor` with a second vocabulary, and special tokens in generated text."""

import pickle

import pytest

import keras_tok
from tests.harness import convert_to_python, run_eagerly
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    PAD,
    SEP,
    TEA,
    assert_example_modes_match,
    build_tokenizer,
)

TARGET_TOKENS = ["thé", "[UNK]", "chaud", "vert", "[SEP]", "[CLS]", "[PAD]"]
THE, _, CHAUD, VERT, END, START, TARGET_PAD = range(len(TARGET_TOKENS))


@pytest.fixture(scope="module")
def layer():
    target_tokenizer = keras_tok.WordPieceTokenizer(TARGET_TOKENS, special_tokens_in_strings=True)
    return keras_tok.Seq2SeqPreprocessor(build_tokenizer(), 5, 5, target_tokenizer=target_tokenizer)


def test_targets_use_their_own_vocabulary_in_all_modes(layer, tmp_path):
    inputs = (["hot tea", "tea"], ["thé chaud", "[SEP] vert vert thé"])
    features, labels, weights = assert_example_modes_match(layer, inputs, tmp_path)
    assert features["encoder_token_ids"][0] == [CLS, HOT, TEA, SEP, PAD]
    assert features["decoder_token_ids"][0] == [START, START, THE, CHAUD, TARGET_PAD]
    assert labels == [[START, THE, CHAUD, END, TARGET_PAD], [START, END, VERT, VERT, END]]
    assert weights == [[1, 1, 1, 1, 0], [1] * 5]


def test_generation_uses_the_target_tokenizer_after_pickling(layer):
    layer = pickle.loads(pickle.dumps(layer))
    with run_eagerly():
        prompt = layer.generate_preprocess(("tea", "thé"))
        assert convert_to_python(prompt["decoder_token_ids"])[:4] == [START, START, THE, TARGET_PAD]
        assert layer.generate_postprocess([START, THE, VERT, END]) == "thé vert"
        assert layer.generate_postprocess(prompt, skip_special_tokens=False) == "[CLS] [CLS] thé"


def test_causal_postprocess_keeps_special_tokens_but_not_padding():
    layer = keras_tok.CausalLMPreprocessor(build_tokenizer(), 6)
    with run_eagerly():
        features, _, _ = layer("tea")
        assert layer.generate_postprocess(features, skip_special_tokens=False) == "[CLS] tea [SEP]"


def test_target_tokenizer_must_be_a_tokenizer():
    with pytest.raises(TypeError, match="`target_tokenizer`, but received str"):
        keras_tok.Seq2SeqPreprocessor(build_tokenizer(), target_tokenizer="t5-small")
