"""Compares pairs, truncation and windows with `tokenizers` over a grid of lengths."""

import itertools

import pytest
import tensorflow as tf

import keras_tok
from tests.harness import convert_to_python, run_eagerly
from tests.models import ENGLISH, load_pretrained, load_reference

pytestmark = pytest.mark.hub

MODELS = ["bert", "roberta", "t5"]
FIRST_WORDS = "is the tea still hot in that big old red pot by the door".split()  # noqa: SIM905
SECOND_WORDS = "we do not know how long it has been out on the table now".split()  # noqa: SIM905
PAIRS = [
    (" ".join(FIRST_WORDS[:a]), " ".join(SECOND_WORDS[:b])) for a in range(14) for b in range(14)
]
REFERENCE_ATTRIBUTES = {
    "token_ids": "ids",
    "segment_ids": "type_ids",
    "padding_mask": "attention_mask",
    "word_ids": "word_ids",
    "text_ids": "sequence_ids",
}


@pytest.fixture(scope="module", params=MODELS)
def tokenizer_pair(request):
    return load_pretrained(request.param), load_reference(request.param)


def configure_reference(tokenizer_pair, length, strategy="longest_first", side="right", stride=0):
    tokenizer, reference = tokenizer_pair
    reference.enable_truncation(length, stride=stride, strategy=strategy)
    reference.enable_padding(length=length, pad_id=tokenizer.pad_token_id, direction=side)
    return tokenizer, reference


def transpose_pairs(pairs):
    return tuple(map(list, zip(*pairs, strict=True)))


def assert_rows_equal(features, encodings):
    for name, rows in convert_to_python(features).items():
        if name in REFERENCE_ATTRIBUTES:
            expected = [getattr(encoding, REFERENCE_ATTRIBUTES[name]) for encoding in encodings]
            assert rows == [[-1 if v is None else v for v in row] for row in expected], name
        elif name.endswith("offsets"):
            side = int(name == "end_offsets")
            assert rows == [[span[side] for span in e.offsets] for e in encodings], name


@pytest.mark.parametrize("length", [11, 12])
def test_longest_first_matches_the_reference(tokenizer_pair, length):
    tokenizer, reference = configure_reference(tokenizer_pair, length)
    features = keras_tok.PairPreprocessor(tokenizer, length)(transpose_pairs(PAIRS))
    assert_rows_equal(features, reference.encode_batch(PAIRS))


@pytest.mark.parametrize("strategy", ["only_first", "only_second"])
def test_single_text_strategy_matches_the_reference_rows_and_errors(tokenizer_pair, strategy):
    tokenizer, reference = configure_reference(tokenizer_pair, 12, strategy)
    preprocessor = keras_tok.PairPreprocessor(tokenizer, 12, truncate=strategy)
    expected = {}
    for pair in PAIRS:
        try:
            expected[pair] = reference.encode(*pair)
        except Exception as error:  # `tokenizers` raises no narrower type.
            assert "Truncation error" in str(error)
            with pytest.raises(
                tf.errors.InvalidArgumentError, match=f"{strategy}.* cannot make a row fit"
            ):
                preprocessor(transpose_pairs([pair]))
    assert 0 < len(expected) < len(PAIRS)
    assert_rows_equal(preprocessor(transpose_pairs(expected)), expected.values())


@run_eagerly()
def test_extra_features_with_left_padding_match_the_reference(tokenizer_pair):
    tokenizer, reference = configure_reference(tokenizer_pair, 24, side="left")
    pairs = [("Café au lait?", "Unbelievably  hot, 東京"), ("", "tea"), (ENGLISH[0], ENGLISH[1])]
    extras = ["offsets", "word_ids", "text_ids"]
    preprocessor = keras_tok.PairPreprocessor(
        tokenizer, 24, padding_side="left", extra_features=extras
    )
    assert_rows_equal(preprocessor(transpose_pairs(pairs)), reference.encode_batch(pairs))


def test_early_truncation_matches_the_reference(tokenizer_pair):
    tokenizer, reference = configure_reference(tokenizer_pair, 16)
    texts = [" ".join(ENGLISH[start : start + 9]) for start in range(0, 90, 9)]
    # These have few or no tokens in the prefix that early truncation encodes.
    texts += [" " * 900 + ENGLISH[0], "a" + " " * 900 + "tea " * 40, "responsibilities " * 60]
    assert_rows_equal(
        keras_tok.TextPreprocessor(tokenizer, 16)(texts), reference.encode_batch(texts)
    )


@pytest.mark.parametrize(("length", "stride"), [(13, 0), (14, 3)])
@run_eagerly()
def test_windows_match_the_reference(tokenizer_pair, length, stride):
    tokenizer, reference = configure_reference(tokenizer_pair, length, "only_second", stride=stride)
    contexts = [" ".join((SECOND_WORDS * 3)[:count]) for count in range(30)]
    pairs = list(itertools.product(["", "tea", "is it hot?"], contexts))
    windows = [[first, *first.overflowing] for first in reference.encode_batch(pairs)]

    features = keras_tok.QuestionAnsweringPreprocessor(tokenizer, length, stride=stride)(
        transpose_pairs(pairs)
    )
    examples = [example for example, rows in enumerate(windows) for _ in rows]
    assert convert_to_python(features["example_ids"]) == examples
    assert ("segment_ids" in features) == any(windows[-1][0].type_ids)
    assert_rows_equal(features, [row for rows in windows for row in rows])
