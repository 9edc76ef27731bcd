"""`padding` and `pad_to_multiple_of` on every preprocessor."""

import pytest
import tensorflow as tf

import keras_tok
from tests.harness import assert_execution_modes_match, convert_to_python, run_eagerly
from tests.preprocessors.small_vocabulary import CLS, HOT, PAD, SEP, TEA, build_tokenizer

TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }}[SEP]{% endfor %}"
TEXTS = ["hot tea is", "tea"]
CHATS = [[{"role": "user", "content": t}, {"role": "assistant", "content": "tea"}] for t in TEXTS]
NO_MASKS = {"mask_token_rate": 0, "random_token_rate": 0}


@pytest.mark.parametrize(
    ("name", "inputs", "options", "longest_length"),
    [
        ("Text", TEXTS, {}, 5),
        ("Pair", (TEXTS, TEXTS), {}, 9),
        ("MaskedLM", TEXTS, NO_MASKS, 5),
        ("CausalLM", TEXTS, {}, 5),
        ("Chat", CHATS, {"chat_template": TEMPLATE}, 8),
        ("QuestionAnswering", (["?", "?"], TEXTS), {"stride": 1}, 7),
        ("TokenClassification", [["hot", "teas"], ["tea"]], {}, 5),
    ],
)
def test_longest_padding_removes_only_padding(name, inputs, options, longest_length):
    layer = getattr(keras_tok, f"{name}Preprocessor")(build_tokenizer(), 20, **options)

    def compute_ids():
        with run_eagerly():
            outputs = layer(inputs)
        return (outputs[0] if isinstance(outputs, tuple) else outputs)["token_ids"].numpy()

    full_rows = compute_ids()
    layer.padding = "longest"
    for multiple, expected_length in ((None, longest_length), (11, 11), (64, 20)):
        layer.pad_to_multiple_of = multiple
        assert compute_ids().tolist() == full_rows[:, :expected_length].tolist()


def test_longest_padding_truncates_and_matches_in_all_modes(tmp_path):
    layer = keras_tok.TextPreprocessor(
        build_tokenizer(), 5, padding="longest", pad_to_multiple_of=2, padding_side="left"
    )
    features = assert_execution_modes_match(layer, ["tea", ""], tmp_path)
    assert features["token_ids"] == [[PAD, CLS, TEA, SEP], [PAD, PAD, CLS, SEP]]
    assert convert_to_python(layer(["hot " * 9])["token_ids"]) == [[CLS, HOT, HOT, HOT, SEP]]
    assert layer(tf.zeros([0], tf.string))["token_ids"].shape == (0, 0)


@pytest.mark.parametrize(
    ("name", "inputs", "expected_lengths"),
    [("Seq2Seq", ("hot tea is", "tea"), (8, 4)), ("SpanCorruption", "hot tea", (4, 4))],
)
def test_encoder_and_decoder_are_padded_separately(name, inputs, expected_lengths):
    tokenizer = build_tokenizer(special_tokens=("<extra_id_0>",))
    layer_class = getattr(keras_tok, f"{name}Preprocessor")
    layer = layer_class(tokenizer, 20, 20, padding="longest", pad_to_multiple_of=4)
    with run_eagerly():
        features, labels, _ = layer(inputs)
        prompt = layer.generate_preprocess("tea")
    assert (len(features["encoder_token_ids"]), len(labels)) == expected_lengths
    assert (len(prompt["encoder_token_ids"]), len(prompt["decoder_token_ids"])) == (4, 20)


def test_prompt_keeps_positions_for_the_reply():
    layer = keras_tok.CausalLMPreprocessor(
        build_tokenizer(), 20, padding="longest", pad_to_multiple_of=4
    )
    with run_eagerly():
        assert len(layer.generate_preprocess("tea")["token_ids"]) == 20
        layer.sequence_length = None
        assert len(layer.generate_preprocess("tea")["token_ids"]) == 4


def test_fixed_length_must_be_a_multiple():
    with pytest.raises(ValueError, match=r"pad_to_multiple_of=8.* sequence_length=20"):
        keras_tok.TextPreprocessor(build_tokenizer(), 20, pad_to_multiple_of=8)
    with pytest.raises(ValueError, match="encoder_sequence_length=20"):
        keras_tok.Seq2SeqPreprocessor(build_tokenizer(), 20, 16, pad_to_multiple_of=8)
    with pytest.raises(ValueError, match="padding=True"):
        keras_tok.TextPreprocessor(build_tokenizer(), padding=True)
