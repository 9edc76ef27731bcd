import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_tok import QuestionAnsweringPreprocessor
from tests.harness import assert_execution_modes_match, convert_to_python, run_eagerly
from tests.models import load_pretrained, load_reference
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    IS,
    PAD,
    SEP,
    TEA,
    THE,
    WHAT,
    build_dataset,
    build_embedding_encoder,
    build_tokenizer,
    fit_and_get_losses,
    get_shapes,
)

QUESTIONS, CONTEXTS = ["?", "?"], ["thé is hot tea", "hot"]
SPANS = [[7, 14], [0, 3]]


@functools.cache
def get_preprocessor(**options):
    """Returns a layer whose windows have 3 context tokens after a question of 1 token."""
    return QuestionAnsweringPreprocessor(build_tokenizer(), 7, stride=1, **options)


def test_features_match_in_all_execution_modes(tmp_path):
    preprocessor = get_preprocessor(max_question_length=1)
    assert assert_execution_modes_match(preprocessor, (["? is tea", "?"], CONTEXTS), tmp_path) == {
        "token_ids": [
            [CLS, WHAT, SEP, THE, IS, HOT, SEP],
            [CLS, WHAT, SEP, HOT, TEA, SEP, PAD],
            [CLS, WHAT, SEP, HOT, SEP, PAD, PAD],
        ],
        "segment_ids": [[0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1, 0], [0, 0, 0, 1, 1, 0, 0]],
        "padding_mask": [[1] * 7, [1] * 6 + [0], [1] * 5 + [0, 0]],
        "start_offsets": [[0, 0, 0, 0, 4, 7, 0], [0, 0, 0, 7, 11, 0, 0], [0] * 7],
        "end_offsets": [[0, 1, 0, 3, 6, 10, 0], [0, 1, 0, 10, 14, 0, 0], [0, 1, 0, 3, 0, 0, 0]],
        "text_ids": [[-1, 0, -1, *[1] * n, *[-1] * (4 - n)] for n in (3, 2, 1)],
        "example_ids": [0, 0, 1],
    }


def test_only_a_window_that_contains_the_whole_answer_is_labelled():
    preprocessor = get_preprocessor()
    features, labels, weights = convert_to_python(
        preprocessor((QUESTIONS, CONTEXTS), SPANS, [0.5, 2])
    )
    assert features["has_answer"] == [False, True, True]
    assert (labels, weights) == ([[0, 3, 3], [0, 4, 3]], [0.5, 0.5, 2])
    assert convert_to_python(preprocessor(QUESTIONS, CONTEXTS, ([7, 0], [14, 3]))[1]) == labels


@run_eagerly()
def test_no_answer_label_is_the_start_token_with_left_padding():
    features, labels = convert_to_python(
        get_preprocessor(padding_side="left")(("?", CONTEXTS[0]), (0, 3))
    )
    assert labels == [[3, 1], [3, 1]]
    assert features["token_ids"][1][:2] == [PAD, CLS]


def test_empty_and_blank_spans_mean_no_answer():
    contexts = ["hot tea"] * 4 + [""]
    spans = [[0, 0], [-1, -1], [1, 1], [3, 4], [0, 0]]
    features, labels = convert_to_python(get_preprocessor()(("?", contexts), spans))
    assert (features["has_answer"], labels) == ([False] * 5, [[0] * 5] * 2)


def test_empty_batch_has_no_windows_or_answers():
    preprocessor = get_preprocessor()
    features, (starts, _) = preprocessor(([], []), ([], []))
    assert (list(features["token_ids"].shape), list(starts.shape)) == ([0, 7], [0])
    assert preprocessor.best_answers([], features, np.zeros((0, 7)), np.zeros((0, 7)))["text"] == []


def test_each_context_is_one_window_without_a_sequence_length():
    features = QuestionAnsweringPreprocessor(build_tokenizer(), None)(("?", ["tea " * 600, "tea"]))
    assert list(features["token_ids"].shape) == [2, 604]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert-cased", "roberta", "xlm-r"])
@run_eagerly()
def test_answer_labels_match_the_reference_offsets(name):
    words = "Le café 😀 de Zürich ouvre à 9h , चाय गरम है , 茶很热 , unbelievably".split()  # noqa: SIM905
    context = " ".join(words)
    starts = np.cumsum([0] + [len(word) + 1 for word in words[:-1]])
    spans = [(start, start + len(word)) for start, word in zip(starts, words, strict=True)]
    preprocessor = QuestionAnsweringPreprocessor(load_pretrained(name), 96, stride=0)
    features, labels = preprocessor(("Where?", [context] * len(words)), np.array(spans))

    pair = load_reference(name).encode("Where?", context)
    offsets = {i: span for i, span in enumerate(pair.offsets) if pair.sequence_ids[i] == 1}
    tokens = [[i for i, (a, b) in offsets.items() if max(a, s) < min(b, e)] for s, e in spans]
    assert convert_to_python(labels) == [[row[0] for row in tokens], [row[-1] for row in tokens]]
    assert (
        preprocessor.best_answers([context] * len(words), features, *tf.one_hot(labels, 96))["text"]
        == words
    )


def test_best_answers_matches_exhaustive_search():
    contexts = ["thé is hot tea is hot teas", "tea", "is thé hot tea"] * 10
    preprocessor = get_preprocessor()
    features = convert_to_python(preprocessor(("?", contexts)))
    logits = np.random.default_rng(0).normal(size=(2, len(features["token_ids"]), 7))
    candidates = [[] for _ in contexts]
    for window, example in enumerate(features["example_ids"]):
        context_indices = np.flatnonzero(np.equal(features["text_ids"][window], 1))
        starts, ends = features["start_offsets"][window], features["end_offsets"][window]
        candidates[example] += [
            (logits[0, window, first] + logits[1, window, last], starts[first], ends[last])
            for first in context_indices
            for last in context_indices
            if 0 <= last - first < 2
        ]
    scores, starts, ends = zip(*map(max, candidates), strict=True)

    best = convert_to_python(
        preprocessor.best_answers(contexts, features, *logits, max_answer_length=2)
    )
    assert best["score"] == pytest.approx(scores, abs=1e-5)
    assert (best["start"], best["end"]) == (list(starts), list(ends))
    assert best["text"] == [c[s:e] for c, s, e in zip(contexts, starts, ends, strict=True)]


@run_eagerly()
def test_empty_context_has_an_empty_answer():
    preprocessor, logits = get_preprocessor(), np.ones((1, 7))
    best = convert_to_python(preprocessor.best_answers("", preprocessor(("?", "")), logits, logits))
    assert best == {"text": "", "start": 0, "end": 0, "score": -np.inf}


def test_example_ids_identify_windows_across_batches():
    preprocessor = get_preprocessor()
    enumerated = build_dataset(QUESTIONS, CONTEXTS, SPANS).enumerate()
    windows = enumerated.map(lambda index, example: preprocessor(*example, example_ids=index))
    features, labels = next(iter(windows.rebatch(99)))
    assert convert_to_python(features["example_ids"]) == [0, 0, 1]
    best = preprocessor.best_answers(CONTEXTS, features, *tf.one_hot(labels, 7))
    assert best["text"] == ["hot tea", "hot"]


@pytest.mark.parametrize("batched", [False, True])
def test_fit_reduces_loss_on_a_mapped_dataset(batched):
    examples = build_dataset(QUESTIONS, CONTEXTS, SPANS, [1.0, 2.0])
    windows = (examples.batch(2) if batched else examples).map(get_preprocessor())
    features, labels, weights = get_shapes(windows.element_spec)
    assert features["token_ids"] == [None, 7]
    assert features["has_answer"] == labels[0] == weights == [None]
    inputs, embeddings = build_embedding_encoder()
    logits = tuple(keras.layers.Dense(1)(embeddings)[..., 0] for _ in range(2))
    losses = fit_and_get_losses(keras.Model(inputs, logits), windows)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("pair", "spans", "error", "message"),
    [
        (
            ("? is hot", "hot tea"),
            None,
            tf.errors.InvalidArgumentError,
            "question of 3 tokens.*max_question_length",
        ),
        (
            ("?", "thé"),
            (0, 4),
            tf.errors.InvalidArgumentError,
            r"\(0, 4\) for a context of 3 characters",
        ),
        (("?", "tea"), (2, 1), tf.errors.InvalidArgumentError, r"\(2, 1\)"),
        (("?", "tea"), (-1, 2), tf.errors.InvalidArgumentError, r"\(-1, 2\)"),
        (
            (QUESTIONS, CONTEXTS),
            [[0, 1]],
            tf.errors.InvalidArgumentError,
            "1 answer spans for 2 contexts",
        ),
        (("?", "tea"), [0, 1, 2], ValueError, "shape"),
        (("?", "tea"), "tea", TypeError, "answer spans as integers"),
    ],
)
def test_invalid_example_raises(pair, spans, error, message):
    with pytest.raises(error, match=message):
        get_preprocessor()(pair, spans)


def test_best_answers_raises_for_invalid_arguments():
    preprocessor, logits = get_preprocessor(), np.zeros((3, 7))
    features = preprocessor((QUESTIONS, CONTEXTS))
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="1 contexts, but windows of 2 examples"
    ):
        preprocessor.best_answers(CONTEXTS[:1], features, logits, logits)
    with pytest.raises(tf.errors.InvalidArgumentError, match="7 logits for 21 tokens"):
        preprocessor.best_answers(CONTEXTS, features, logits[:1], logits[:1])
    with pytest.raises(ValueError, match="drop a last axis"):
        preprocessor.best_answers(CONTEXTS, features, logits[..., None], logits[..., None])
    with pytest.raises(ValueError, match="without its labels"):
        preprocessor.best_answers(CONTEXTS, (features, SPANS), logits, logits)


def test_truncate_argument_raises():
    with pytest.raises(TypeError, match="truncate"):
        get_preprocessor(truncate="only_first")


def test_best_answers_accepts_example_ids_in_any_order():
    preprocessor = QuestionAnsweringPreprocessor(build_tokenizer(), 8, stride=1)
    contexts = ["tea is hot", "hot tea"]
    for ids, answer_ids in (([0, 1], None), ([9, 4], [9, 4])):
        features, labels = preprocessor((["?", "?"], contexts), [[7, 10], [4, 7]], example_ids=ids)
        reversed_features = {name: values[::-1] for name, values in features.items()}
        logits = [tf.one_hot(positions[::-1], 8) for positions in labels]
        best = preprocessor.best_answers(
            contexts, reversed_features, *logits, example_ids=answer_ids
        )
        assert best["text"] == ["hot", "tea"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of order"):
        preprocessor.best_answers(contexts, features, *logits)


def test_ambiguous_spans_and_too_many_windows_raise():
    with pytest.raises(ValueError, match="two spans or"):
        QuestionAnsweringPreprocessor(build_tokenizer())(
            (["?", "?"], ["tea", "tea"]), ((0, 3), (0, 3))
        )
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="Use smaller batches, or lower `stride`"
    ):
        QuestionAnsweringPreprocessor(build_tokenizer(), 20_000, stride=19_995)(
            ("?", "tea " * 200_000)
        )
