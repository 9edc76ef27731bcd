"""`chunk` on a preprocessor leaves positions for its special tokens."""

import pytest

import keras_tok
from tests.preprocessors.small_vocabulary import build_tokenizer

TEXT = " ".join(["tea"] * 30)


@pytest.fixture(scope="module")
def tokenizer():
    return build_tokenizer(add_bos=True, special_tokens=("<extra_id_0>",))


@pytest.mark.parametrize(
    ("name", "options", "expected_token_count"),
    [
        ("Text", {"sequence_length": 8}, 6),
        ("Pair", {"sequence_length": 8}, 5),
        ("CausalLM", {"sequence_length": 8, "add_start_token": False}, 7),
        ("Seq2Seq", {"encoder_sequence_length": 9, "decoder_sequence_length": 4}, 7),
        # Of 8 tokens, a span of 2 becomes one sentinel. Of 9, it would leave 8.
        ("SpanCorruption", {"encoder_sequence_length": 9, "noise_density": 0.25}, 8),
    ],
)
def test_chunks_fill_a_row(name, options, expected_token_count, tokenizer):
    chunks = getattr(keras_tok, f"{name}Preprocessor")(tokenizer, **options).chunk(TEXT)["text"]
    assert len(chunks[0].split()) == expected_token_count
    assert " ".join(chunks) == TEXT


def test_overlap_separators_and_reserved_tokens_apply(tokenizer):
    layer = keras_tok.TextPreprocessor(tokenizer, 6)
    assert layer.chunk("hot tea is hot teas", 1)["text"] == ["hot tea is hot", "hot teas"]
    assert layer.chunk("hot tea is hot", reserved_tokens=2)["text"] == ["hot tea", "is hot"]
    assert layer.chunk("hot tea\nis hot tea", separators=["\n"])["start"] == [0, 8]


def test_layers_without_a_token_budget_raise_errors(tokenizer):
    with pytest.raises(ValueError, match="`chunk` needs a `sequence_length`"):
        keras_tok.TextPreprocessor(tokenizer, None).chunk(TEXT)
    with pytest.raises(ValueError, match="reserved_tokens=4"):
        keras_tok.TextPreprocessor(tokenizer, 6).chunk(TEXT, reserved_tokens=4)
    with pytest.raises(TypeError, match="it takes words"):
        keras_tok.TokenClassificationPreprocessor(tokenizer).chunk(TEXT)
