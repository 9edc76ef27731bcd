import collections
import json
import math

import keras
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tokenizers

import keras_tok
from tests import models
from tests.english import ENGLISH
from tests.harness import convert_to_python

TEXTS = ["The value is here, and there.", "", "naïve  東京 😀 a\0b", "x" * 300] * 20


@pytest.fixture(scope="module", params=["byte_pair", "sentence_piece"])
def tokenizer(request):
    return models.build_tiny_tokenizer(request.param, sampling_alpha=0.2)


def test_sampled_ids_decode_to_the_same_text_and_offsets_fit_them(tokenizer):
    exact_ids = tokenizer(TEXTS)
    ids, starts, ends = tokenizer.tokenize_with_offsets(TEXTS, training=True)
    assert len(set(map(tuple, ids[::4]))) > 1  # Equal words are sampled independently.
    assert tokenizer.detokenize(ids) == tokenizer.detokenize(exact_ids)
    for row in range(0, len(TEXTS), 4):
        for token_id, start, end in zip(ids[row], starts[row], ends[row], strict=True):
            assert TEXTS[row][start:end].strip() == tokenizer.id_to_token(token_id).strip("▁Ġ")
    assert tokenizer(TEXTS) == tokenizer(TEXTS, training=False) == exact_ids


def test_model_samples_only_in_training_also_when_saved_and_exported(tokenizer, tmp_path):
    texts, expected = tf.constant(TEXTS), tokenizer(TEXTS)
    inputs = keras.Input((), dtype="string")
    keras.Model(inputs, tokenizer(inputs)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert convert_to_python(model(texts, training=True)) != expected
    assert convert_to_python(model(texts)) == expected
    model.export(tmp_path / "export", verbose=False)
    assert convert_to_python(tf.saved_model.load(tmp_path / "export").serve(texts)) == expected


def test_preprocessor_passes_training_on(tokenizer):
    layer = keras_tok.TextPreprocessor(tokenizer, 64)
    dataset = tf.data.Dataset.from_tensors(TEXTS[:1] * 20).map(lambda x: layer(x, training=True))
    first, second = (batch["token_ids"].numpy() for batch in dataset.repeat(2))
    assert (first != second).any()
    assert len(np.unique(layer(TEXTS[:1] * 20)["token_ids"], axis=0)) == 1


def test_unigram_frequencies_follow_the_scores(tmp_path):
    scores = {"<unk>": 0.0, "▁": -1.0, "a": -2.0, "é": -3.0, "aé": -1.5, "▁a": -2.5, "éñ": -4.0}
    reference = tokenizers.Tokenizer(tokenizers.models.Unigram(list(scores.items()), 0))
    reference.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    reference.save(str(tmp_path / "tokenizer.json"))
    tokenizer = keras_tok.from_pretrained(tmp_path / "tokenizer.json", sampling_alpha=0.5)
    rows = tokenizer(["aé"] * 6000, training=True)
    counts = collections.Counter(tuple(map(tokenizer.id_to_token, row)) for row in rows)
    weights = {
        pieces: math.exp(0.5 * sum(map(scores.get, pieces)))
        for pieces in [("▁", "a", "é"), ("▁", "aé"), ("▁a", "é")]
    }
    assert counts.keys() == weights.keys()
    for pieces, weight in weights.items():  # The tolerance is 6 standard deviations.
        assert counts[pieces] / 6000 == pytest.approx(weight / sum(weights.values()), abs=0.04)


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_mean_length_matches_sentencepiece(model_type):
    proto = models.train_proto(model_type=model_type)
    lines = ENGLISH[:600]
    expected = sentencepiece.SentencePieceProcessor(model_proto=proto).encode(
        lines, enable_sampling=True, alpha=0.1, nbest_size=-1
    )
    actual = keras_tok.SentencePieceTokenizer(proto, sampling_alpha=0.1)(lines, training=True)
    assert sum(map(len, actual)) == pytest.approx(sum(map(len, expected)), rel=0.03)


def test_dropout_in_tokenizer_json_applies_in_training_only(tmp_path):
    model = tokenizers.models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], dropout=1.0)
    tokenizers.Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    tokenizer = keras_tok.from_pretrained(tmp_path / "tokenizer.json")
    assert (tokenizer("ab"), tokenizer("ab", training=True)) == ([2], [0, 1])

    # transformers would apply a dropout in the file at inference too.
    tokenizer.save_pretrained(tmp_path / "saved")
    assert not json.loads((tmp_path / "saved/tokenizer.json").read_text())["model"].get("dropout")
    assert keras_tok.from_pretrained(tmp_path / "saved").sampling_alpha == 1.0


@pytest.mark.parametrize(
    ("name", "alpha", "message"),
    [
        ("word_piece", 0.1, "WordPiece model has only one"),
        ("byte_pair", 1.5, "from 0 to 1"),
        ("sentence_piece", -1, "sampling_alpha=-1"),
        ("sentence_piece", True, "sampling_alpha=True"),
    ],
)
def test_invalid_sampling_alpha_is_rejected(name, alpha, message):
    with pytest.raises(ValueError, match=message):
        models.build_tiny_tokenizer(name, sampling_alpha=alpha)
