"""Compares BPE with a naive implementation, on vocabularies that no trainer would produce."""

import itertools
import random
import string

import pytest
import tokenizers

import keras_tok
from tests.harness import run_eagerly


def run_naive_bpe(word, merges):
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    parts = list(word)
    while pairs := [(ranks[p], i) for i, p in enumerate(itertools.pairwise(parts)) if p in ranks]:
        _, index = min(pairs)
        parts[index : index + 2] = [parts[index] + parts[index + 1]]
    return parts


@pytest.mark.parametrize("seed", range(12))
@run_eagerly()
def test_random_vocabulary_matches_naive_bpe(seed):
    rng = random.Random(seed)
    letters = "abcde"[: 2 + seed % 4]
    tokens, merges = list(letters), []
    for _ in range(rng.randint(5, 150)):
        pair = tuple(rng.choices(tokens[: rng.randint(2, len(tokens))], k=2))
        merges.append(pair)  # A pair may repeat, and two pairs may produce the same token.
        if "".join(pair) not in tokens:
            tokens.append("".join(pair))
    if seed % 3 == 0:
        rng.shuffle(merges)  # A merge may then precede those that produce its operands.

    tokenizer = keras_tok.BytePairTokenizer(tokens, merges)
    words = tokens + ["".join(rng.choices(letters, k=rng.randint(1, 30))) for _ in range(1500)]
    expected = [[tokens.index(part) for part in run_naive_bpe(word, merges)] for word in words]
    assert tokenizer(words) == expected
    assert tokenizer(words[-20:]) == expected[-20:]  # A small batch is merged in the kernel only.


def test_vocabulary_without_merges_encodes_characters():
    assert keras_tok.BytePairTokenizer(["a", "b"], [])(["ab" * 2000]) == [[0, 1] * 2000]


def test_long_words_finished_by_the_kernel_match_the_reference():
    # The first two merges precede those of their operands, so only the kernel can apply them.
    merges = [("ab", "ab"), ("c", "ab"), ("a", "b"), ("b", "c"), ("a", "a")]
    tokens = [*"abc", *map("".join, merges)]
    rng = random.Random(0)
    words = ["".join(rng.choices("abc", k=length)) for length in (3, 255, 30_000, 1500, 40)]
    words += ["a" * 20_001, "c" + "ab" * 9000]
    ids = {token: i for i, token in enumerate(tokens)}
    reference = tokenizers.models.BPE(ids, merges)
    expected = [[token.id for token in reference.tokenize(word)] for word in words]
    assert keras_tok.BytePairTokenizer(tokens, merges)(words) == expected


def test_merges_that_depend_on_text_beyond_a_window_match_naive_bpe():
    # All pairs in the chain differ and the last merges first, so its end determines every split.
    chain = "".join(map("".join, itertools.product("ABCDEFGHIJ", string.ascii_lowercase)))
    merges = list(dict.fromkeys(itertools.pairwise(chain)))[::-1]
    tokens = [*string.ascii_letters, *map("".join, merges)]
    tokenizer = keras_tok.BytePairTokenizer(tokens, merges)
    for padding in (7900, 7901):
        word = "Z" * padding + chain
        assert tokenizer([word]) == [[tokens.index(part) for part in run_naive_bpe(word, merges)]]


@run_eagerly()
def test_token_outside_the_byte_alphabet_is_never_merged():
    tokenizer = keras_tok.BytePairTokenizer(["a", "b", "中", "中a", "b中"], ["中 a", "b 中"])
    words = ["a" * length + "b" for length in range(1, 80)]
    assert tokenizer(words) == [[0] * length + [1] for length in range(1, 80)]
