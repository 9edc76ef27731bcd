import functools

import keras
import pytest
import tensorflow as tf
import tokenizers

from keras_tok import TokenClassificationPreprocessor
from tests.harness import assert_execution_modes_match, convert_to_python, run_eagerly
from tests.models import ENGLISH, load_pretrained, load_reference
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    PAD,
    SEP,
    TEA,
    S,
    build_dataset,
    build_embedding_encoder,
    build_tokenizer,
    fit_and_get_losses,
    get_shapes,
)

WORDS, LABELS = [["teas", "hot"], ["tea"]], [[1, 3], [2]]


@functools.cache
def get_preprocessor(**options):
    return TokenClassificationPreprocessor(build_tokenizer(), 5, **options)


def test_features_match_in_all_execution_modes(tmp_path):
    assert assert_execution_modes_match(
        get_preprocessor(), [["teas", "hot"], ["tea", ""]], tmp_path
    ) == {
        "token_ids": [[CLS, TEA, S, HOT, SEP], [CLS, TEA, SEP, PAD, PAD]],
        "segment_ids": [[0] * 5] * 2,
        "padding_mask": [[1] * 5, [1, 1, 1, 0, 0]],
        "word_ids": [[-1, 0, 0, 1, -1], [-1, 0, -1, -1, -1]],
        "word_count": [2, 2],
    }


@pytest.mark.parametrize(
    ("options", "labels", "weights"),
    [
        ({}, [0, 1, 0, 3, 0], [0, 1, 0, 1, 0]),
        ({"label_all_tokens": True}, [0, 1, 1, 3, 0], [0, 1, 1, 1, 0]),
        (
            {"label_all_tokens": True, "continuation_labels": (0, 2, 2, 4, 4)},
            [0, 1, 2, 3, 0],
            [0, 1, 1, 1, 0],
        ),
    ],
)
def test_label_options_select_the_labelled_tokens(options, labels, weights):
    preprocessor = TokenClassificationPreprocessor.from_config(
        get_preprocessor(**options).get_config()
    )
    assert convert_to_python(preprocessor(WORDS[0], LABELS[0])[1:]) == [labels, weights]
    assert convert_to_python(preprocessor(["teas"], [-100])[1:]) == [[0] * 5, [0] * 5]


def test_sample_weight_applies_per_word_or_per_sentence():
    preprocessor = get_preprocessor()
    by_word, by_sentence = [[0.5, 2], [3]], [0.5, 2]
    assert convert_to_python(preprocessor(WORDS, LABELS, by_word)[2]) == [
        [0, 0.5, 0, 2, 0],
        [0, 3, 0, 0, 0],
    ]
    assert convert_to_python(preprocessor(WORDS, LABELS, by_sentence)[2]) == [
        [0, 0.5, 0, 0.5, 0],
        [0, 2, 0, 0, 0],
    ]
    assert convert_to_python(preprocessor(["tea"], [1], 0.5)[2]) == [0, 0.5, 0, 0, 0]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert-cased", "roberta", "xlm-r"])
@run_eagerly()
def test_tokens_match_the_reference_and_word_labels_round_trip(name):
    sentences = [text.split() for text in ENGLISH[:100]] + [["Café", "😀", "東京", "don't"]]
    labels = [[len(word) % 7 for word in words] for words in sentences]
    reference = load_reference(name)
    if name == "roberta":  # transformers requires this for input that is split into words.
        reference.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    reference.enable_padding(pad_id=load_pretrained(name).pad_token_id)
    encodings = reference.encode_batch(sentences, is_pretokenized=True)

    preprocessor = TokenClassificationPreprocessor(load_pretrained(name), None)
    features, token_labels, weights = preprocessor(sentences, labels)
    assert convert_to_python(features["token_ids"]) == [encoding.ids for encoding in encodings]
    assert convert_to_python(features["word_ids"]) == [
        [-1 if word is None else word for word in encoding.word_ids] for encoding in encodings
    ]
    assert convert_to_python(token_labels[weights > 0]) == [
        label for row in labels for label in row
    ]
    assert preprocessor.word_predictions(features, token_labels) == labels
    assert preprocessor.word_predictions(features, tf.one_hot(token_labels, 7)) == labels

    # `padded_batch` pads sentences with empty words, which must not become tokens.
    padded = tf.ragged.constant(sentences).to_tensor()
    assert convert_to_python(preprocessor(padded)["token_ids"]) == convert_to_python(
        features["token_ids"]
    )


@run_eagerly()
def test_word_without_tokens_keeps_its_index_in_the_predictions():
    preprocessor = get_preprocessor(padding_side="left")
    features, labels, _ = preprocessor(
        [["teas", " ", "hot", "tea"], [], ["", "tea"]], [[1, 2, 3, 4], [], [5, 6]]
    )
    assert preprocessor.word_predictions(features, labels) == [[1, -1, 3, -1], [], [-1, 6]]


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        (["teas", "hot"], [1, 2]),
        ([], []),
        ([[["tea"], ["hot", "teas"]], [["is"]]], [[[1], [2, 3]], [[4]]]),
        ([[["tea"], ["hot"]]], [[[1], [2]]]),
    ],
)
def test_word_predictions_have_the_nesting_of_the_words(words, labels):
    preprocessor = get_preprocessor()
    features, token_labels, _ = preprocessor(words, labels)
    assert convert_to_python(preprocessor.word_predictions(features, token_labels)) == labels


def test_empty_batch_has_no_label_rows():
    _, labels, _ = get_preprocessor()(tf.zeros([0, 3], tf.string), tf.zeros([0, 3], tf.int32))
    assert list(labels.shape) == [0, 5]


def test_offsets_are_relative_to_each_word():
    features = get_preprocessor(extra_features="offsets")(WORDS[0])
    assert convert_to_python((features["start_offsets"], features["end_offsets"])) == [
        [0, 0, 3, 0, 0],
        [0, 3, 4, 3, 0],
    ]


@pytest.mark.parametrize("batched", [False, True])
def test_fit_reduces_loss_on_a_mapped_dataset(batched):
    sentences = build_dataset(tf.ragged.constant(WORDS), tf.ragged.constant(LABELS))
    dataset = (
        sentences.ragged_batch(2).map(get_preprocessor())
        if batched
        else sentences.map(get_preprocessor()).batch(2)
    )
    features, labels, weights = get_shapes(dataset.element_spec)
    assert features["token_ids"] == labels == weights == [None, 5]
    inputs, embeddings = build_embedding_encoder()
    losses = fit_and_get_losses(keras.Model(inputs, keras.layers.Dense(4)(embeddings)), dataset)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: get_preprocessor()("hot tea"), ValueError, "Split it first"),
        (
            lambda: get_preprocessor()(["hot", "tea"], [1]),
            tf.errors.InvalidArgumentError,
            "1 labels for 2 words",
        ),
        (
            lambda: get_preprocessor()(WORDS, [[1], [2, 3]]),
            tf.errors.InvalidArgumentError,
            "rows of the same lengths",
        ),
        (lambda: get_preprocessor()(["tea"], ["B-PER"]), TypeError, "labels as integers"),
        (
            lambda: get_preprocessor()(WORDS, LABELS, [1, 2, 3]),
            tf.errors.InvalidArgumentError,
            "3 weights for 2 sentences",
        ),
        (lambda: get_preprocessor(continuation_labels=(0,)), ValueError, "label_all_tokens=True"),
        (
            lambda: get_preprocessor(label_all_tokens=True, continuation_labels=(0,))(["tea"], [1]),
            tf.errors.InvalidArgumentError,
            "label 1, but `continuation_labels` has 1",
        ),
        (
            lambda: get_preprocessor().word_predictions(get_preprocessor()(["tea"]), [0, 1]),
            tf.errors.InvalidArgumentError,
            "2 predictions for 5 tokens",
        ),
    ],
)
def test_invalid_input_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()
