"""`pack` for masked language models and span corruption, and on datasets of ids."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests.harness import convert_to_python
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    IS,
    MASK,
    PAD,
    SEP,
    TEA,
    TOKENS,
    S,
    build_dataset,
    build_tokenizer,
)

WORD_IDS = {"hot": [HOT], "tea": [TEA], "teas": [TEA, S], "is": [IS]}
_random = random.Random(0)
WORDS = [_random.choices(list(WORD_IDS), k=_random.choice([0, 1, 5, 300])) for _ in range(500)]
TEXTS = [" ".join(words) for words in WORDS]
IDS = [[token_id for word in words for token_id in WORD_IDS[word]] for words in WORDS]
ALL_IDS = list(itertools.chain.from_iterable(IDS))


def build_id_dataset(documents):
    return build_dataset(tf.ragged.constant(documents, tf.int64, ragged_rank=1))


def read_rows(rows):
    return tf.nest.map_structure(np.asarray, next(iter(rows.batch(10**4))))


def restore_masked_ids(features, labels, weights):
    ids, (rows, columns) = features["token_ids"].copy(), np.nonzero(weights)
    ids[rows, features["mask_positions"][rows, columns]] = labels[rows, columns]
    return ids


def test_masked_rows_have_special_tokens_and_separators():
    layer = keras_tok.MaskedLMPreprocessor(
        build_tokenizer(), 6, padding="longest", extra_features=["word_ids"], dtype="int64"
    )
    rows = layer.pack(build_dataset(["hot", "", "tea teas hot is", "is hot", "hot tea is is"]))
    assert rows.element_spec[0]["token_ids"] == tf.TensorSpec([6], tf.int64)
    features, labels, weights = read_rows(rows)
    assert restore_masked_ids(features, labels, weights).tolist() == [
        [CLS, HOT, SEP, TEA, TEA, SEP],
        [CLS, S, HOT, IS, SEP, PAD],
        [CLS, IS, HOT, SEP, HOT, SEP],
        [CLS, TEA, IS, IS, SEP, PAD],
    ]
    assert features["word_ids"][:2].tolist() == [[-1, 0, -1, 1, 2, -1], [-1, 0, 1, 2, -1, -1]]
    assert not features["segment_ids"].any()


def test_masked_rows_keep_every_token_and_match_for_text_and_ids():
    layer = keras_tok.MaskedLMPreprocessor(
        build_tokenizer(), 64, whole_word=True, seed=1, mask_token_rate=1, random_token_rate=0
    )
    rows = layer.pack(build_dataset(TEXTS))
    features, labels, weights = first_epoch = read_rows(rows)
    ids = restore_masked_ids(*first_epoch)
    assert ids[ids > MASK].tolist() == ALL_IDS
    assert weights.sum() / len(ALL_IDS) == pytest.approx(0.15, abs=0.01)
    is_masked, is_continuation = features["token_ids"] == MASK, ids[:, 2:] == S
    assert (is_masked[:, 2:] == is_masked[:, 1:-1])[is_continuation].all()
    assert not np.array_equal(read_rows(rows)[1], labels)
    from_ids = read_rows(layer.pack(build_id_dataset(IDS)))
    assert convert_to_python(from_ids) == convert_to_python(first_epoch)


def test_corrupted_rows_keep_every_token():
    tokenizer = build_tokenizer(special_tokens=tuple(f"<extra_id_{i}>" for i in range(9)))
    layer = keras_tok.SpanCorruptionPreprocessor(tokenizer, 64, 20, padding="longest")
    features, labels, weights = read_rows(layer.pack(build_dataset(TEXTS).batch(50)))
    restored = []
    for source, target in zip(features["encoder_token_ids"], labels, strict=True):
        spans, span = {}, []
        for token_id in target:
            if token_id >= len(TOKENS):
                span = spans[token_id] = []
            else:
                span.append(token_id)
        restored += [each for token_id in source for each in spans.get(token_id, [token_id])]
    assert [token_id for token_id in restored if token_id > MASK] == ALL_IDS
    assert features["encoder_padding_mask"].mean() > 0.95
    assert weights.shape[1] == 20


def test_resumed_iterator_draws_the_same_masks(tmp_path):
    layer = keras_tok.MaskedLMPreprocessor(build_tokenizer(), 64)
    rows = layer.pack(build_id_dataset(IDS * 3)).batch(100)
    iterator, resumed = iter(rows), iter(rows)
    next(iterator)
    path = tf.train.Checkpoint(iterator=iterator).save(tmp_path / "checkpoint")
    tf.train.Checkpoint(iterator=resumed).restore(path)
    np.testing.assert_equal(
        *(tf.nest.map_structure(np.asarray, list(x)) for x in (resumed, iterator))
    )


def test_causal_rows_match_for_text_and_ids():
    tokenizer = build_tokenizer(add_bos=True, add_eos=True, dtype="uint16")
    layer = keras_tok.CausalLMPreprocessor(tokenizer, 64)
    texts = build_dataset(TEXTS[:40])
    expected = read_rows(layer.pack(texts))
    ids = texts.batch(7).map(tokenizer)
    np.testing.assert_equal(read_rows(layer.pack(ids)), expected)
    np.testing.assert_equal(read_rows(layer.pack(ids.unbatch())), expected)


def test_padded_and_out_of_range_ids_are_errors():
    layer = keras_tok.CausalLMPreprocessor(build_tokenizer(), 8)
    for ids, message in (([TEA, PAD], "padding id 0"), ([TEA, 99], "from 6 to 99")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            list(layer.pack(build_dataset([ids])))


def test_invalid_arguments_are_rejected():
    layer = keras_tok.MaskedLMPreprocessor(build_tokenizer(), 8)
    for dataset in (["tea"], tf.data.Dataset.range(3), build_dataset(["tea"], [1])):
        with pytest.raises(TypeError, match="Expected a dataset of strings"):
            layer.pack(dataset)
    layer.extra_features = ["offsets"]
    with pytest.raises(ValueError, match="Remove the offsets"):
        layer.pack(build_dataset(["tea"]))
    for length, message in ((None, "needs a `sequence_length`"), (2, "at least 3")):
        layer.sequence_length = length
        with pytest.raises(ValueError, match=message):
            layer.pack(build_dataset(["tea"]))
