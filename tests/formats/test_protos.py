"""Compares protos that were trained with various options against `sentencepiece`."""

import pytest
import sentencepiece

import keras_tok
from tests import models
from tests.texts import MARKS, PLAIN, SENTENCES, generate_random_texts

pytestmark = pytest.mark.usefixtures("eager_execution")

SYMBOLS = ("<u>", "ing", "…", "a▁b", "\t")
MISTRAL_OPTIONS = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
OPTIONS = [
    {},
    {"byte_fallback": True},
    {"model_type": "bpe"},
    MISTRAL_OPTIONS,
    {"add_dummy_prefix": False},
    {"normalization_rule_name": "nmt_nfkc_cf"},
    {"normalization_rule_name": "identity"},
    {"split_by_whitespace": False, "split_by_unicode_script": False},
    {"user_defined_symbols": SYMBOLS},
    {"user_defined_symbols": SYMBOLS, "model_type": "bpe"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_ids_and_offsets_match_reference(options):
    proto = models.train_proto(600, **options)
    tokenizer = keras_tok.SentencePieceTokenizer(proto)
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto)
    texts = (
        models.ENGLISH[:200]
        + SENTENCES
        + generate_random_texts(2500, [*PLAIN, *MARKS, "<u>", "a b", "<s>"])
    )
    results = zip(texts, tokenizer(texts), *tokenizer.tokenize_with_offsets(texts), strict=True)
    tie_count = 0
    for text, ids, ids_with_offsets, starts, ends in results:
        expected = reference.encode(text, return_type="offset_mapping")
        assert ids == ids_with_offsets
        if ids != expected["ids"] and "model_type" not in options:
            assert sorted(ids) == sorted(expected["ids"]), text
            tie_count += 1
            continue
        assert (ids, list(zip(starts, ends, strict=True))) == (
            expected["ids"],
            expected["offsets"],
        ), text
    assert tie_count < 20


def test_byte_fallback_round_trips_any_text():
    tokenizer = keras_tok.SentencePieceTokenizer(models.train_proto(600, **MISTRAL_OPTIONS))
    texts = [text.replace("▁", "") for text in ["  a", *generate_random_texts(1000)]]
    assert tokenizer.detokenize(tokenizer(texts)) == texts


def test_add_bos_and_add_eos_match_reference():
    proto = models.train_proto()
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto, add_bos=True, add_eos=True)
    tokenizer = keras_tok.SentencePieceTokenizer(proto, add_bos=True, add_eos=True)
    assert tokenizer(SENTENCES) == reference.encode(SENTENCES)


def test_whitespace_as_suffix_raises():
    with pytest.raises(ValueError, match="treat_whitespace_as_suffix"):
        keras_tok.SentencePieceTokenizer(models.train_proto(treat_whitespace_as_suffix=True))


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "word"},
        {"model_type": "char", "hard_vocab_limit": False},
        {"user_defined_symbols": "<sep>,<mask>"},
        {"user_defined_symbols": "<sep>,<mask>", "model_type": "bpe"},
    ],
    ids=str,
)
def test_word_models_char_models_and_user_defined_special_tokens_match_reference(options):
    proto = models.train_proto(**options)
    texts = [*SENTENCES, "the<sep>the", "<sep>the <mask> of<mask>", "<mask>", "zz yy the xx"]
    tokenizer = keras_tok.SentencePieceTokenizer(proto, special_tokens_in_strings=True)
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto)
    assert tokenizer(texts) == reference.encode(texts)
    if "user_defined_symbols" in options:
        assert tokenizer.detokenize(tokenizer(texts[-4:-1])) == texts[-4:-1]


@pytest.mark.colab
def test_normalization_rules_of_any_length_match_reference(tmp_path):
    rules = {"😀": "grinning face " * 6, "😀x": "y", "ab": "Q", "abc": "", "Q": "b", "é": "ab"}
    lines = ("\t".join(" ".join(f"{ord(c):X}" for c in s) for s in rule) for rule in rules.items())
    (tmp_path / "rules.tsv").write_text("\n".join(lines))
    proto = models.train_proto(
        model_type="bpe",
        normalization_rule_tsv=tmp_path / "rules.tsv",
        user_defined_symbols=("Qa",),
    )
    texts = generate_random_texts(1000, list("😀xabcQé t"))
    expected = sentencepiece.SentencePieceProcessor(model_proto=proto).encode(texts)
    assert keras_tok.SentencePieceTokenizer(proto)(texts) == expected


@pytest.mark.colab
def test_very_long_word_matches_reference():
    proto, words = models.train_proto(), ["ab" * 20_000]
    expected = sentencepiece.SentencePieceProcessor(model_proto=proto).encode(words)
    assert keras_tok.SentencePieceTokenizer(proto)(words) == expected
