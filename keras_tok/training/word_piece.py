"""Learns a WordPiece vocabulary: BPE in which a word's first character is a unit of its own."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from keras_tok.formats.vocabulary_files import read_word_piece_spec
from keras_tok.ops.core import unicode
from keras_tok.spec import TokenizerSpec, WordPiece
from keras_tok.training import corpus, sizes
from keras_tok.training.learning import (
    choose_first_unit,
    compute_alphabet,
    learn_merges,
    split_units,
)
from keras_tok.training.progress import Progress


def build_initial_spec(*, oov_token: str, **options: Any) -> TokenizerSpec:
    """Returns a spec with only the special tokens."""
    tokens = ["[PAD]", oov_token, "[CLS]", "[SEP]", "[MASK]"]
    return read_word_piece_spec(tokens, oov_token=oov_token, **options)


def learn_spec(
    initial_spec: TokenizerSpec,
    data: corpus.TrainingData,
    vocabulary_size: int,
    progress: Progress,
    *,
    character_coverage: float,
) -> TokenizerSpec:
    """Returns `initial_spec`, which already has the user's tokens, with learned tokens."""
    model = initial_spec.model
    assert isinstance(model, WordPiece)
    encoded_words, counts = corpus.count_words(data, initial_spec, progress)
    words, counts = _filter_by_coverage(
        list(map(bytes.decode, encoded_words)), counts, character_coverage
    )
    sizes.check_has_text(words)

    # A letter gets both forms, at whichever position it occurred. Punctuation never continues a
    # word.
    alphabet = compute_alphabet(words)
    letters = compute_alphabet([word for word in words if len(word) > 1])
    initial_tokens = [*initial_spec.vocabulary.tokens[: model.token_count], *alphabet]
    initial_tokens += [model.suffix_indicator + letter for letter in letters]
    minimum_size = len({*initial_tokens, *sizes.get_user_tokens(initial_spec)})
    sizes.check_minimum_size(vocabulary_size, minimum_size, sizes.COVERAGE_ADVICE)

    progress.set_description("Learning merges", refresh=False)
    # Character i of the alphabet is unit 2i at the start of a word, and unit 2i + 1 within one.
    first_unit = choose_first_unit(2 * len(alphabet))
    characters = dict(enumerate((c for c in alphabet for _ in range(2)), first_unit))
    unit_words = _convert_to_units(words, alphabet, first_unit)
    merged_tokens = [
        model.suffix_indicator * (ord(units[0]) % 2) + units.translate(characters)
        for units in learn_merges(unit_words, counts.tolist(), vocabulary_size - minimum_size)
    ]
    vocabulary, token_count = sizes.build_vocabulary(
        initial_spec, initial_tokens + merged_tokens, vocabulary_size
    )
    model = dataclasses.replace(model, token_count=token_count)
    return dataclasses.replace(initial_spec, vocabulary=vocabulary, model=model)


def _convert_to_units(words: list[str], alphabet: list[str], first_unit: int) -> list[str]:
    """["ab"], ["a", "b"], 0x100 -> ["\\u0100\\u0103"]"""
    lengths = np.fromiter(map(len, words), np.int64)
    continuing_units = np.zeros(ord(alphabet[-1]) + 1, np.int32)
    continuing_units[list(map(ord, alphabet))] = first_unit + 2 * np.arange(len(alphabet)) + 1
    units = continuing_units[unicode.encode_code_points("".join(words))]
    word_starts = np.cumsum(lengths) - lengths
    units[word_starts] -= 1
    return split_units(units, word_starts)


def _filter_by_coverage(
    words: list[str], counts: np.ndarray, coverage: float
) -> tuple[list[str], np.ndarray]:
    """Keeps the words made of the most frequent characters, which cover `coverage` of the text."""
    if coverage == 1 or not words:
        return words, counts
    weights = np.repeat(counts, list(map(len, words)))
    totals = np.bincount(unicode.encode_code_points("".join(words)), weights)
    by_total = np.argsort(-totals, kind="stable")
    character_count = np.searchsorted(np.cumsum(totals[by_total]), coverage * totals.sum()) + 1
    frequent_characters = set(map(chr, by_total[:character_count].tolist()))
    is_kept = list(map(frequent_characters.issuperset, words))
    return list(itertools.compress(words, is_kept)), counts[is_kept]
