"""The shapes, options and seeds of the two masking layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from keras_tok import MaskedLMPreprocessor, MaskGenerator
from tests.harness import build_model, convert_to_python, run_eagerly
from tests.models import load_pretrained
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    MASK,
    PAD,
    SEP,
    TEA,
    TOKENS,
    S,
    assert_example_modes_match,
    build_dataset,
    build_embedding_encoder,
    build_tokenizer,
    fit_and_get_losses,
    get_shapes,
)

ALWAYS_MASK = {"mask_token_rate": 1, "random_token_rate": 0}
MASK_ALL_TOKENS = {"mask_selection_rate": 1, **ALWAYS_MASK}
TEXTS = ["hot teas is tea " * 8] * 8


def test_masked_text_matches_in_all_execution_modes(tmp_path):
    preprocessor = MaskedLMPreprocessor(
        build_tokenizer(), 7, mask_selection_length=4, whole_word=True, **MASK_ALL_TOKENS
    )
    features, labels, weights = assert_example_modes_match(
        preprocessor, (["teas", ""], ["hot", ""]), tmp_path
    )
    assert features == {
        "token_ids": [[CLS, MASK, MASK, SEP, MASK, SEP, PAD], [CLS, SEP, SEP, *[PAD] * 4]],
        "segment_ids": [[0, 0, 0, 0, 1, 1, 0], [0, 0, 1, 0, 0, 0, 0]],
        "padding_mask": [[1, 1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0, 0]],
        "mask_positions": [[1, 2, 4, 0], [0] * 4],
    }
    assert labels == [[TEA, S, HOT, 0], [0] * 4]
    assert weights == [[1, 1, 1, 0], [0] * 4]


def test_seeded_mask_generator_matches_in_all_execution_modes(tmp_path):
    # 0.07 * 100 exceeds 7 in floating point, whether the width is static or not.
    layer = MaskGenerator(build_tokenizer(), mask_selection_rate=0.07, **ALWAYS_MASK)
    features, labels, weights = assert_example_modes_match(
        layer, [[TEA] * 100], tmp_path, seed=[1, 2]
    )
    positions = [index for index, token in enumerate(features["token_ids"][0]) if token == MASK]
    assert (features["mask_positions"], labels, weights) == ([positions], [[TEA] * 7], [[1] * 7])


@pytest.mark.hub
@pytest.mark.parametrize("whole_word", [False, True])
def test_one_token_row_is_masked_and_empty_row_is_not(whole_word):
    preprocessor = MaskedLMPreprocessor(
        load_pretrained("bert"), 16, whole_word=whole_word, **ALWAYS_MASK
    )
    features, labels, weights = convert_to_python(preprocessor(["hi", ""] * 20))
    assert [row[:3] for row in features["token_ids"]] == [[101, 103, 102], [101, 102, 0]] * 20
    assert [row[0] for row in labels[::2]] == [7632] * 20
    assert list(map(sum, weights)) == [1, 0] * 20
    assert not np.any(preprocessor([""])[2])
    assert preprocessor([])[1].shape[0] == 0


@run_eagerly()
def test_zero_selection_rate_masks_no_token():
    features, _, weights = MaskedLMPreprocessor(
        build_tokenizer(), 3, mask_selection_rate=0, mask_selection_length=2
    )("tea")
    assert convert_to_python((features["token_ids"], weights)) == [[CLS, TEA, SEP], [0, 0]]


def test_mask_positions_include_left_padding_in_ragged_batches():
    preprocessor = MaskedLMPreprocessor(
        build_tokenizer(), None, padding_side="left", **MASK_ALL_TOKENS
    )
    features, labels, _ = convert_to_python(preprocessor([["tea"], ["hot tea", "hot"]]))
    assert features["mask_positions"] == [[[2, 0, 0, 0]], [[1, 2, 0, 0], [2, 0, 0, 0]]]
    assert labels == [[[TEA, 0, 0, 0]], [[HOT, TEA, 0, 0], [HOT, 0, 0, 0]]]


@run_eagerly()
def test_second_argument_forms_a_pair_only_if_it_is_text():
    preprocessor = MaskedLMPreprocessor(build_tokenizer(), 5, **MASK_ALL_TOKENS)
    assert convert_to_python(preprocessor("hot", "tea")[1]) == [HOT, TEA, 0, 0, 0]
    assert convert_to_python(preprocessor("hot", 1)[1]) == [HOT, 0, 0, 0, 0]


def test_shapes_are_static():
    preprocessor = MaskedLMPreprocessor(build_tokenizer(), 100)
    for outputs, batch_shape in [
        (build_dataset(TEXTS).map(preprocessor).element_spec, []),
        (build_dataset(TEXTS).batch(2).map(preprocessor).element_spec, [None]),
        (build_model(preprocessor, [["a", "b"]]).output, [None, 2]),
    ]:
        features, labels, weights = get_shapes(outputs)
        assert features.pop("mask_positions") == labels == weights == [*batch_shape, 15]
        assert list(features.values()) == [[*batch_shape, 100]] * 3


def test_fit_reduces_loss_on_a_mapped_dataset():
    inputs, embeddings = build_embedding_encoder()
    positions = keras.Input((None,), dtype="int32", name="mask_positions")
    selected = keras.ops.take_along_axis(embeddings, positions[..., None], 1)
    model = keras.Model([*inputs, positions], keras.layers.Dense(len(TOKENS))(selected))
    losses = fit_and_get_losses(
        model, build_dataset(TEXTS).batch(4).map(MaskedLMPreprocessor(build_tokenizer(), 40))
    )
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("whole_word", [False, True])
@run_eagerly()
def test_masking_cached_features_matches_masking_text(whole_word):
    cached = keras_tok.TextPreprocessor(build_tokenizer(), 48)(TEXTS)
    from_text = MaskedLMPreprocessor(build_tokenizer(), 48, whole_word=whole_word)(
        TEXTS, seed=[3, 4]
    )
    assert convert_to_python(
        MaskGenerator(build_tokenizer(), whole_word=whole_word)(cached, seed=[3, 4])
    ) == convert_to_python(from_text)


def test_mask_generator_preserves_shape_dtype_and_other_features():
    layer = MaskGenerator(build_tokenizer(), **MASK_ALL_TOKENS)
    features, _, _ = layer([[TEA], [], [CLS, HOT]])
    assert convert_to_python(features["token_ids"]) == [[MASK], [], [CLS, MASK]]
    assert convert_to_python(layer([[]])[1]) == [[]]
    ids = tf.constant([TEA, TEA], tf.int64)
    features, _, _ = layer({"token_ids": ids, "padding_mask": [True, False], "source": "web"})
    assert convert_to_python(features["token_ids"]) == [MASK, TEA]
    assert (features["token_ids"].dtype, features["source"]) == (tf.int64, "web")


def collect_mask_positions(dataset):
    """Returns the `mask_positions` of each batch, for two epochs."""
    return [
        [convert_to_python(features["mask_positions"]) for features, _, _ in dataset]
        for _ in range(2)
    ]


def assert_all_differ(epochs):
    batches = [str(batch) for epoch in epochs for batch in epoch]
    assert len(set(batches)) == len(batches) == 8


def test_unseeded_masks_differ_although_keras_is_seeded():
    keras.utils.set_random_seed(1)
    assert_all_differ(
        collect_mask_positions(
            build_dataset(TEXTS).batch(2).map(MaskedLMPreprocessor(build_tokenizer(), 48))
        )
    )


def test_layer_seed_is_reproducible_and_differs_between_epochs():
    def run_epochs(seed):
        return collect_mask_positions(
            build_dataset(TEXTS)
            .batch(2)
            .map(MaskedLMPreprocessor(build_tokenizer(), 48, seed=seed))
        )

    epochs = run_epochs(5)
    assert_all_differ(epochs)
    assert run_epochs(5) == epochs != run_epochs(6)


def test_call_seed_is_reproducible_under_parallel_map():
    preprocessor = MaskedLMPreprocessor(build_tokenizer(), 48)

    def run_epochs():
        seeds = tf.data.Dataset.random(7, rerandomize_each_iteration=True)
        dataset = tf.data.Dataset.zip(build_dataset(TEXTS).batch(2), seeds)
        return collect_mask_positions(
            dataset.map(lambda x, seed: preprocessor(x, seed=seed), num_parallel_calls=4)
        )

    epochs = run_epochs()
    assert_all_differ(epochs)
    assert run_epochs() == epochs


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        pytest.param(
            lambda: MaskedLMPreprocessor(load_pretrained("gpt2")),
            ValueError,
            "with_added_tokens",
            marks=pytest.mark.hub,
        ),
        (
            lambda: MaskedLMPreprocessor(build_tokenizer(), mask_selection_rate=15),
            ValueError,
            "from 0 to 1",
        ),
        (
            lambda: MaskGenerator(build_tokenizer(), mask_token_rate=1),
            ValueError,
            r"rate \+ random_token_rate",
        ),
        (
            lambda: MaskGenerator(build_tokenizer())([TEA, 11]),
            tf.errors.InvalidArgumentError,
            "6 to 11.*size 11",
        ),
        (
            lambda: MaskGenerator(build_tokenizer())({"ids": [TEA]}),
            ValueError,
            "features with token_ids",
        ),
        (lambda: MaskGenerator(build_tokenizer())(["tea"]), TypeError, "as integers"),
        (
            lambda: MaskGenerator(build_tokenizer())([TEA], seed=[1, 2, 3]),
            ValueError,
            "one or two integers",
        ),
    ],
)
def test_invalid_input_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()
