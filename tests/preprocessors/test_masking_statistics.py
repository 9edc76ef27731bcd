"""The distributions of selected positions and of their replacements, over many seeded rows."""

import collections

import numpy as np
import pytest

from keras_tok import MaskedLMPreprocessor, MaskGenerator
from tests.harness import convert_to_python, run_eagerly
from tests.models import ENGLISH, load_pretrained, load_reference
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    MASK,
    SEP,
    TEA,
    TOKENS,
    UNK,
    S,
    build_tokenizer,
)

ROW_COUNT = 4000


def mask_copies(layer, row):
    """Masks `ROW_COUNT` copies of `row`. Returns the new ids and a mask of selected positions."""
    features, labels, weights = layer(np.tile(row, (ROW_COUNT, 1)), seed=[1, 2])
    rows, columns = np.nonzero(weights)
    positions = np.asarray(features["mask_positions"])[rows, columns]
    is_selected = np.zeros((ROW_COUNT, len(row)), bool)
    is_selected[rows, positions] = True
    new_ids = np.asarray(features["token_ids"])
    assert is_selected.sum() == len(rows)
    assert np.array_equal(np.asarray(labels)[rows, columns], np.take(row, positions))
    assert np.all((new_ids == row) | is_selected)
    return new_ids, is_selected


def assert_rate(events, rate):
    """Asserts that the mean of each column is within four standard errors of `rate`."""
    standard_error = np.sqrt(rate * (1 - rate) / len(events))
    assert np.all(np.abs(events.mean(0) - rate) <= 4 * standard_error)


@pytest.mark.parametrize("count", [7, 10, 33, 100])
@run_eagerly()
def test_every_token_is_selected_at_the_selection_rate(count):
    _, is_selected = mask_copies(MaskGenerator(build_tokenizer()), [CLS, *[TEA] * count, SEP])
    assert_rate(is_selected[:, 1:-1], 0.15)
    # Each row rounds the expected count up with a probability equal to its fractional part.
    rounded_up = is_selected.sum(1) - int(0.15 * count)
    assert set(rounded_up) <= {0, 1}
    assert_rate(rounded_up, 0.15 * count % 1)


@run_eagerly()
def test_adjacent_tokens_are_selected_together_at_the_uniform_rate():
    _, is_selected = mask_copies(MaskGenerator(build_tokenizer()), [TEA] * 20)
    assert_rate(is_selected[:, 1:] & is_selected[:, :-1], 3 / 20 * 2 / 19)


def test_whole_word_selection_rate_is_unbiased():
    row = [HOT, TEA, S, TEA, S, S, S, HOT] * 6
    _, is_selected = mask_copies(MaskGenerator(build_tokenizer(), whole_word=True), row)
    continuation_indices = np.flatnonzero(np.equal(row, S))
    assert np.array_equal(
        is_selected[:, continuation_indices], is_selected[:, continuation_indices - 1]
    )
    counts = is_selected.sum(1)
    assert abs(counts.mean() - 0.15 * len(row)) < 4 * counts.std() / np.sqrt(ROW_COUNT)


@run_eagerly()
def test_word_longer_than_mask_selection_length_is_partly_masked():
    layer = MaskGenerator(build_tokenizer(), mask_selection_length=3, whole_word=True)
    _, is_selected = mask_copies(layer, [TEA, *[S] * 59])
    assert set(is_selected.sum(1)) == {3}
    assert_rate(is_selected, 3 / 60)


def test_selected_tokens_are_masked_replaced_or_kept_at_their_rates():
    new_ids, is_selected = mask_copies(MaskGenerator(build_tokenizer()), [TEA] * 20)
    ordinary_token_count = len(TOKENS) - 5
    assert_rate(new_ids[is_selected] == MASK, 0.8)
    assert_rate(new_ids[is_selected] == HOT, 0.1 / ordinary_token_count)
    assert_rate(new_ids[is_selected] == TEA, 0.1 + 0.1 / ordinary_token_count)


@run_eagerly()
def test_special_ids_are_never_selected_or_used_as_replacements():
    layer = MaskGenerator(
        build_tokenizer().with_added_tokens(["<x>"]),
        mask_selection_rate=1,
        mask_token_rate=0,
        random_token_rate=1,
    )
    new_ids, is_selected = mask_copies(layer, [CLS, TEA, UNK, MASK, len(TOKENS), HOT, SEP])
    assert np.all(is_selected == [0, 1, 0, 0, 0, 1, 0])
    assert set(new_ids[is_selected]) == set(range(5, len(TOKENS)))


def assert_whole_words(positions, weights, words_by_row):
    multi_token_word_count = 0
    for row_positions, row_weights, words in zip(positions, weights, words_by_row, strict=True):
        selected_counts = collections.Counter(
            words[p] for p in row_positions[: int(sum(row_weights))]
        )
        assert selected_counts and None not in selected_counts
        assert selected_counts == {word: words.count(word) for word in selected_counts}
        multi_token_word_count += sum(count > 1 for count in selected_counts.values())
    assert multi_token_word_count > 20


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-r"])
@run_eagerly()
def test_whole_word_masks_match_the_reference_word_ids(name):
    texts = [text for text in ENGLISH[:400] if max(map(len, text.split())) < 16]
    encodings = load_reference(name).encode_batch(texts)
    words = [encoding.word_ids for encoding in encodings]
    features, _, weights = convert_to_python(
        MaskedLMPreprocessor(load_pretrained(name), None, whole_word=True)(texts, seed=1)
    )
    assert_whole_words(features["mask_positions"], weights, words)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-r"])
@run_eagerly()
def test_mask_generator_infers_words_from_token_strings(name):
    encoding = load_reference(name).encode("the unmaskable teapots overboiled in Ouagadougou today")
    layer = MaskGenerator(load_pretrained(name), whole_word=True)
    features, _, weights = convert_to_python(layer([encoding.ids] * 100, seed=1))
    assert_whole_words(features["mask_positions"], weights, [encoding.word_ids] * 100)


@pytest.mark.hub
@run_eagerly()
def test_word_does_not_span_both_texts_of_a_pair():
    tokenizer = load_pretrained("gpt2").with_added_tokens(["<mask>"])
    _, _, weights = MaskedLMPreprocessor(tokenizer, 4, whole_word=True)(("hot", "dog"))
    assert np.sum(weights) == 1
