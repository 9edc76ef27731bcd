import functools
import itertools

import keras
import pytest
import tensorflow as tf

from keras_tok import PairPreprocessor, TextPreprocessor
from tests.harness import assert_execution_modes_match, build_model, convert_to_python, run_eagerly
from tests.models import load_pretrained
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    IS,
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


@functools.cache
def get_pair_preprocessor(sequence_length):
    return PairPreprocessor(build_tokenizer(), sequence_length)


def get_token_ids(features):
    return convert_to_python(features["token_ids"])


def test_text_features_match_in_all_execution_modes(tmp_path):
    assert assert_execution_modes_match(
        TextPreprocessor(build_tokenizer(), 4), ["tea", "", "hot teas"], tmp_path
    ) == {
        "token_ids": [[CLS, TEA, SEP, PAD], [CLS, SEP, PAD, PAD], [CLS, HOT, TEA, SEP]],
        "segment_ids": [[0] * 4] * 3,
        "padding_mask": [[1, 1, 1, 0], [1, 1, 0, 0], [1, 1, 1, 1]],
    }


def test_pair_features_with_options_match_in_all_execution_modes(tmp_path):
    extras = ["offsets", "word_ids", "text_ids"]
    preprocessor = PairPreprocessor(
        build_tokenizer(), 6, truncate="waterfall", padding_side="left", extra_features=extras
    )
    assert assert_execution_modes_match(
        preprocessor, (["hot teas", "tea"], ["is", "is"]), tmp_path
    ) == {
        "token_ids": [[CLS, HOT, TEA, S, SEP, SEP], [PAD, CLS, TEA, SEP, IS, SEP]],
        "segment_ids": [[0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 1, 1]],
        "padding_mask": [[1] * 6, [0, 1, 1, 1, 1, 1]],
        "start_offsets": [[0, 0, 4, 7, 0, 0], [0] * 6],
        "end_offsets": [[0, 3, 7, 8, 0, 0], [0, 0, 3, 0, 2, 0]],
        "word_ids": [[-1, 0, 1, 1, -1, -1], [-1, -1, 0, -1, 0, -1]],
        "text_ids": [[-1, 0, 0, 0, -1, -1], [-1, -1, 0, -1, 1, -1]],
    }


def allocate_tokens(strategy, first_count, second_count, budget):
    """Returns each text's token count when `budget` is allocated one token at a time."""
    text_indices = [0] * first_count + [1] * second_count
    if strategy == "round_robin":
        text_indices = [
            text_index
            for i in range(99)
            for text_index in (0, 1)
            if i < (first_count, second_count)[text_index]
        ]
    return text_indices[:budget].count(0), text_indices[:budget].count(1)


@pytest.mark.parametrize("strategy", ["round_robin", "waterfall"])
@pytest.mark.parametrize("budget", [0, 4, 5])
def test_round_robin_and_waterfall_match_naive_allocation(strategy, budget):
    counts = list(itertools.product([*range(7), 80], repeat=2))
    pairs = ["hot " * a for a, _ in counts], ["tea " * b for _, b in counts]
    rows = get_token_ids(PairPreprocessor(build_tokenizer(), budget + 3, truncate=strategy)(pairs))
    for row, count in zip(rows, counts, strict=True):
        a, b = allocate_tokens(strategy, *count, budget)
        assert row == [CLS, *[HOT] * a, SEP, *[TEA] * b, SEP, *[PAD] * (budget - a - b)]


def test_longer_text_gets_the_last_token_of_an_odd_budget():
    shorter, longer = "hot " * 200, "tea " * 201
    assert get_token_ids(
        PairPreprocessor(build_tokenizer(), 6)([shorter, longer], [longer, shorter])
    ) == [
        [CLS, HOT, SEP, TEA, TEA, SEP],
        [CLS, TEA, TEA, SEP, HOT, SEP],
    ]


@pytest.mark.hub
@run_eagerly()
def test_empty_text_leaves_the_whole_budget_to_the_other_text():
    ids = get_token_ids(PairPreprocessor(load_pretrained("bert"), 8)(("", "tea " * 20)))
    assert ids == [101, 102, 5572, 5572, 5572, 5572, 5572, 102]


@pytest.mark.hub
def test_sequence_length_below_the_special_token_count_raises():
    with pytest.raises(ValueError, match=r"sequence_length=2.*at least 3"):
        PairPreprocessor(load_pretrained("bert"), 2)
    with pytest.raises(ValueError, match=r"sequence_length=2.*at least 3"):
        TextPreprocessor(load_pretrained("bert"), 2)(("hot", "tea"))


@run_eagerly()
def test_padding_mask_is_computed_from_lengths_not_ids():
    features = TextPreprocessor(build_tokenizer(special_tokens_in_strings=True), 4)("[PAD]")
    assert get_token_ids(features) == [CLS, PAD, SEP, PAD]
    assert convert_to_python(features["padding_mask"]) == [True, True, True, False]


def test_rows_are_padded_to_the_longest_without_a_sequence_length():
    preprocessor = TextPreprocessor(build_tokenizer(), None, padding_side="left")
    assert get_token_ids(preprocessor(["tea", "hot tea"])) == [
        [PAD, CLS, TEA, SEP],
        [CLS, HOT, TEA, SEP],
    ]
    assert list(preprocessor([])["token_ids"].shape) == [0, 0]


def test_features_have_the_nesting_of_the_texts():
    preprocessor, tea, hot = (
        TextPreprocessor(build_tokenizer(), 3),
        [CLS, TEA, SEP],
        [CLS, HOT, SEP],
    )
    assert get_token_ids(preprocessor("tea")) == tea
    assert get_token_ids(preprocessor([["tea", "hot"], ["hot", "hot"]])) == [[tea, hot], [hot, hot]]
    assert get_token_ids(preprocessor([["tea", "hot"], [], ["hot"]])) == [[tea, hot], [], [hot]]
    assert list(get_shapes(preprocessor([])).values()) == [[0, 3]] * 3


def test_question_is_broadcast_over_choices():
    preprocessor = get_pair_preprocessor(5)

    def build_row(first, second):
        return [CLS, first, SEP, second, SEP]

    assert get_token_ids(preprocessor("is", ["hot", "tea"])) == [
        build_row(IS, HOT),
        build_row(IS, TEA),
    ]
    assert get_token_ids(preprocessor(["hot", "tea"], "is")) == [
        build_row(HOT, IS),
        build_row(TEA, IS),
    ]
    assert get_token_ids(preprocessor(["is", "hot"], [["hot", "tea"], ["is"]])) == [
        [build_row(IS, HOT), build_row(IS, TEA)],
        [build_row(HOT, IS)],
    ]


def test_shapes_are_static():
    preprocessor, choices = get_pair_preprocessor(8), (["is"], [["hot", "tea", "is"]])
    assert (
        list(get_shapes(build_model(preprocessor, choices).output).values()) == [[None, 3, 8]] * 3
    )
    dataset = build_dataset(*choices)
    assert list(get_shapes(dataset.map(preprocessor).element_spec).values()) == [[3, 8]] * 3
    batches = build_dataset(["is"], ["hot"]).batch(2).map(preprocessor)
    assert list(get_shapes(batches.element_spec).values()) == [[None, 8]] * 3


def test_second_text_is_never_treated_as_a_label():
    preprocessor = get_pair_preprocessor(5)
    features = convert_to_python(preprocessor(("hot", "tea")))
    assert features["token_ids"] == [CLS, HOT, SEP, TEA, SEP]
    assert convert_to_python(preprocessor("hot", "tea")) == features
    for result in (
        preprocessor(("hot", "tea"), 1),
        preprocessor("hot", "tea", 1),
        preprocessor("hot", "tea", y=1),
    ):
        assert convert_to_python(result) == [features, 1]
    for result in (
        preprocessor("hot", "tea", 1, 0.5),
        preprocessor("hot", "tea", 1, sample_weight=0.5),
    ):
        assert convert_to_python(result) == [features, 1, 0.5]


@pytest.mark.parametrize("layer_class", [TextPreprocessor, PairPreprocessor])
def test_fit_reduces_loss_on_a_mapped_dataset(layer_class):
    texts = [["hot", "tea"]] * (2 if layer_class is PairPreprocessor else 1)
    inputs, embeddings = build_embedding_encoder()
    logits = keras.layers.Dense(2)(keras.layers.GlobalAveragePooling1D()(embeddings))
    dataset = (
        build_dataset(*texts, [0, 1], [1.0, 2.0]).map(layer_class(build_tokenizer(), 5)).batch(2)
    )
    losses = fit_and_get_losses(keras.Model(inputs, logits), dataset)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda preprocessor: preprocessor(["hot", "tea"]),
            ValueError,
            "first_texts, second_texts",
        ),
        (lambda preprocessor: preprocessor(("a", "b", "c")), ValueError, "has 3 items"),
        (lambda preprocessor: preprocessor("a", 1), TypeError, "Expected text"),
        (lambda preprocessor: preprocessor("a", "b", 1, y=1), TypeError, "each passed once"),
        (
            lambda preprocessor: preprocessor(["a"], ["b", "c"]),
            tf.errors.InvalidArgumentError,
            "2 second texts for 1 first texts",
        ),
        (
            lambda preprocessor: preprocessor([["a"], ["b", "c"]], [["a", "b"], ["c"]]),
            tf.errors.InvalidArgumentError,
            "same lengths",
        ),
        (
            lambda preprocessor: preprocessor(tf.fill([2, 3], "a"), tf.fill([3, 2], "b")),
            tf.errors.InvalidArgumentError,
            "same lengths",
        ),
    ],
)
def test_invalid_call_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(get_pair_preprocessor(8))


@pytest.mark.parametrize(
    "options",
    [{"truncate": "end"}, {"padding_side": "up"}, {"extra_features": "x"}, {"sequence_length": 0}],
)
def test_invalid_option_raises(options):
    with pytest.raises(ValueError, match=f"Received {next(iter(options))}=.*Expected"):
        PairPreprocessor(build_tokenizer(), **options)
