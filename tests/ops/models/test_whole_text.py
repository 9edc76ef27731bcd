"""Whole texts and separate words give the reference's results, on random vocabularies."""

import random

import pytest
import tokenizers
from tokenizers import normalizers, pre_tokenizers

import keras_tok
from tests import models
from tests.texts import SENTENCES, assert_like_reference, generate_random_texts

pytestmark = pytest.mark.usefixtures("eager_execution")

# The kernel and `tokenizers` disagree on whether these are word boundaries, or it reserves them.
DISPUTED_CHARACTERS = ["\u2e4f", "\U0002b820", "\x11", "\0", "᙭"]
CHARACTERS = [*"abé0#,-“中文😀"]


def load_tokenizer(reference, directory):
    reference.add_special_tokens(["<unk>", "<s>"])
    reference.add_tokens(["b-b"])
    reference.save(str(directory / "model.json"))
    return keras_tok.from_pretrained(directory / "model.json")


def assert_both_paths_match(tokenizer, reference, texts, word_ids):
    """A batch is split into words, and a single row goes to the kernel whole."""
    assert_like_reference(tokenizer, reference, texts, word_ids=word_ids)
    for text in ("", " ".join(texts), "<s>".join(texts), *texts[:3]):
        assert_like_reference(tokenizer, reference, [text], word_ids=word_ids)


def sample_tokens(generator, characters, count):
    lengths = generator.choices([1, 1, 2, 3], k=count)
    return ["".join(generator.choices(characters, k=length)) for length in lengths]


@pytest.mark.parametrize("seed", range(8))
def test_word_piece_matches_reference(seed, tmp_path):
    generator = random.Random(seed)
    characters = [*CHARACTERS, " ", *DISPUTED_CHARACTERS[seed : seed + 1]]
    tokens = ["<unk>", *sample_tokens(generator, characters, 40)]
    tokens += ["##" + token for token in sample_tokens(generator, characters, 40)]
    ids = {token: token_id for token_id, token in enumerate(dict.fromkeys(tokens))}
    reference = tokenizers.Tokenizer(
        tokenizers.models.WordPiece(ids, unk_token="<unk>", max_input_chars_per_word=4)
    )
    reference.normalizer = normalizers.BertNormalizer(clean_text=False, lowercase=False)
    reference.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    parts = [*CHARACTERS, *DISPUTED_CHARACTERS, *" \n☃漢!«", "##", "<s>", "<unk>", "b-b", "éaé"]
    texts = generate_random_texts(1500, parts, seed)
    assert_both_paths_match(load_tokenizer(reference, tmp_path), reference, texts, True)


@pytest.mark.parametrize("seed", range(6))
def test_unigram_matches_reference(seed, tmp_path):
    generator = random.Random(seed)
    tokens = dict.fromkeys(["<unk>", "▁", *sample_tokens(generator, [*CHARACTERS, *"▁▁\0"], 60)])
    scores = [(token, generator.randrange(-(2**14), 0) / 2**10) for token in tokens]
    reference = tokenizers.Tokenizer(tokenizers.models.Unigram(scores, 0))
    splits_at_spaces = seed % 2 == 0
    reference.pre_tokenizer = pre_tokenizers.Metaspace(split=splits_at_spaces)
    parts = [*CHARACTERS, *"  \0☃x", "<s>", "<unk>", "b-b"]
    texts = generate_random_texts(1500, parts, seed)
    tokenizer = load_tokenizer(reference, tmp_path)
    assert_both_paths_match(tokenizer, reference, texts, word_ids=splits_at_spaces)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "t5"])
def test_single_text_has_the_tokens_of_a_batch(name):
    tokenizer = models.load_pretrained(name)
    random_text = " ".join(generate_random_texts(2000))
    texts = [*SENTENCES, random_text, "tea " + "ab12" * 300 + " 東京" * 3, "é" * 100, "é" * 101]
    for tokenize in (tokenizer.tokenize_with_offsets, tokenizer.tokenize_with_word_ids):
        assert list(map(tokenize, texts)) == list(zip(*tokenize(texts), strict=True))
