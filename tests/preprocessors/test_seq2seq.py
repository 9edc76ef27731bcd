"""Compares encoder-decoder features with transformers, and tests span corruption."""

import json

import numpy as np
import pytest
import transformers

import keras_tok
from keras_tok import Seq2SeqPreprocessor, SpanCorruptionPreprocessor
from tests import models
from tests.english import ENGLISH
from tests.harness import convert_to_python, run_eagerly

SOURCES, TARGETS = ["Tea is hot.", "", ENGLISH[0] * 3], ["Tee ist heiß.", ENGLISH[1] * 3, ""]


def assert_matches_transformers(tokenizer, reference, start_id):
    options = {"truncation": True, "padding": "max_length"}
    sources, targets = (
        reference(SOURCES, max_length=20, **options),
        reference(text_target=TARGETS, max_length=16, **options),
    )
    features, labels, weights = convert_to_python(
        Seq2SeqPreprocessor(tokenizer, 20, 16)((SOURCES, TARGETS))
    )
    assert features["encoder_token_ids"] == sources["input_ids"]
    assert features["encoder_padding_mask"] == sources["attention_mask"]
    assert (labels, weights) == (targets["input_ids"], targets["attention_mask"])
    assert features["decoder_padding_mask"] == weights
    for ids, row, mask in zip(features["decoder_token_ids"], labels, weights, strict=True):
        assert ids[: int(sum(mask))] == [start_id, *row][: int(sum(mask))]


@pytest.mark.hub
@pytest.mark.parametrize(("name", "start_id"), [("t5", 0), ("bart", 2)])
def test_pretrained_features_match_transformers(name, start_id):
    reference = transformers.AutoTokenizer.from_pretrained(models.HUB_IDS[name])
    assert_matches_transformers(models.load_pretrained(name), reference, start_id)


@pytest.mark.parametrize(
    ("name", "model_type", "source", "target", "start"),
    [
        ("Nllb", "bpe", "ukr_Cyrl", "deu_Latn", "</s>"),
        ("MBart", "unigram", "en_XX", "de_DE", "de_DE"),
    ],
)
@run_eagerly()
def test_language_codes_match_transformers(name, model_type, source, target, start, tmp_path):
    (tmp_path / "sentencepiece.bpe.model").write_bytes(models.train_proto(model_type=model_type))
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps(
            {
                "tokenizer_class": f"{name}Tokenizer",
                "additional_special_tokens": [source, target, "eng_Latn"],
            }
        )
    )
    (tmp_path / "config.json").write_text('{"decoder_start_token_id": 2}')
    languages = {"src_lang": source, "tgt_lang": target}
    tokenizer = keras_tok.from_pretrained(tmp_path, **languages)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path, **languages)
    assert_matches_transformers(tokenizer, reference, tokenizer.token_to_id(start))
    with pytest.raises(ValueError, match="Pass `tgt_lang`"):
        Seq2SeqPreprocessor(keras_tok.from_pretrained(tmp_path))
    with pytest.raises(ValueError, match="tgt_lang='German'"):
        keras_tok.from_pretrained(tmp_path, tgt_lang="German")


@pytest.mark.hub
def test_decoder_prompt_has_start_tokens_and_decodes_to_its_text():
    preprocessor = Seq2SeqPreprocessor(models.load_pretrained("bart"), 4, 8)
    prompt = preprocessor.generate_preprocess(
        {"encoder_text": ["Tea"], "decoder_text": ["Tea"]}, sequence_length=4
    )
    assert convert_to_python(prompt["encoder_token_ids"]) == [[0, 45866, 2, 1]]
    assert convert_to_python(prompt["decoder_token_ids"]) == [[2, 0, 45866, 1]]
    assert convert_to_python(preprocessor.generate_preprocess("Tea", 3)["decoder_token_ids"]) == [
        2,
        0,
        1,
    ]
    assert preprocessor.generate_postprocess(prompt) == ["Tea"]
    t5 = Seq2SeqPreprocessor(models.load_pretrained("t5"))
    assert t5.generate_postprocess([7102, 32110], skip_invalid_ids=True) == "hi"


@pytest.mark.hub
@pytest.mark.parametrize(("density", "length"), [(0.15, 3.0), (0.3, 2.0)])
def test_span_corruption_is_reversible_and_has_the_configured_rates(density, length):
    tokenizer = models.load_pretrained("t5")
    texts = ["", "tea", *(" ".join(ENGLISH[i : i + 1 + i % 5]) for i in range(600))]
    preprocessor = SpanCorruptionPreprocessor(
        tokenizer, 128, 64, noise_density=density, mean_span_length=length
    )
    features, labels, _ = convert_to_python(preprocessor(texts, seed=1))
    assert (
        convert_to_python(preprocessor(texts, seed=1)[1])
        == labels
        != convert_to_python(preprocessor(texts, seed=2)[1])
    )
    span_lengths, token_count = [], 0
    for source, target, original_ids in zip(
        features["encoder_token_ids"], labels, tokenizer(texts), strict=True
    ):
        spans_by_sentinel = {}
        for token in target[: target.index(1)]:
            if token >= 32000:
                span = spans_by_sentinel[token] = []
            else:
                span.append(token)
        assert list(spans_by_sentinel) == list(
            range(32099, 32099 - len(spans_by_sentinel), -1)
        ) and all(spans_by_sentinel.values())
        restored = [
            i for token in source[: source.index(1)] for i in spans_by_sentinel.get(token, [token])
        ]
        assert restored == original_ids[: len(restored)] and len(restored) >= min(
            len(original_ids), 120
        )
        span_lengths, token_count = (
            span_lengths + list(map(len, spans_by_sentinel.values())),
            token_count + len(restored),
        )
    assert sum(span_lengths) / token_count == pytest.approx(density, rel=0.03)
    assert np.mean(span_lengths) == pytest.approx(length, rel=0.03)


def test_span_corruption_without_sentinels_raises():
    with pytest.raises(ValueError, match="needs sentinels"):
        SpanCorruptionPreprocessor(models.get_tiny_tokenizer("word_piece"))
