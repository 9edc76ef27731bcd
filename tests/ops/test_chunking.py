import functools
import random

import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from keras_tok.spec import byte_alphabet
from tests import models
from tests.english import ENGLISH
from tests.harness import convert_to_python, run_eagerly
from tests.texts import SENTENCES, generate_random_texts

DOCUMENT = " ".join(ENGLISH[:150])
TEXTS = [DOCUMENT, *SENTENCES, "".join(SENTENCES) * 5, "x" * 500, *generate_random_texts(100)]
LLAMA_OPTIONS = {"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False}


SEPARATORS = ("\n\n", "\n", ". ")


@functools.cache
def build_byte_tokenizer():
    return keras_tok.BytePairTokenizer(list(byte_alphabet.ALPHABET), [])


@functools.cache
def load_tokenizer(name):
    if name == "byte_pair":
        return models.build_tiny_tokenizer(name)
    if name == "proto":
        return keras_tok.SentencePieceTokenizer(models.train_proto(600, **LLAMA_OPTIONS))
    return models.load_pretrained(name)


def assert_chunks_fit_and_cover_texts(tokenizer, texts, chunks, max_tokens):
    counts = tokenizer.count(chunks["text"])
    assert counts == [list(map(len, row)) for row in tokenizer(chunks["text"])]
    assert max(count for row in counts for count in row) <= max_tokens
    _, token_starts, token_ends = tokenizer.tokenize_with_offsets(texts)
    for row, text in enumerate(texts):
        spans = list(zip(chunks["start"][row], chunks["end"][row], strict=True))
        assert chunks["text"][row] == [text[start:end] for start, end in spans]
        covered = {i for start, end in spans for i in range(start, end)}
        tokens = zip(token_starts[row], token_ends[row], strict=True)
        assert covered >= {i for start, end in tokens for i in range(start, end)}, text


def generate_document(generator, word_count):
    """Returns words of 1 to 5 letters, with a random frequency for each delimiter."""
    weights = [generator.choice([0, 1, 4]) for _ in SEPARATORS]
    delimiters = generator.choices([*SEPARATORS, " "], [*weights, 20], k=word_count)
    return "".join(each + "a" * generator.randint(1, 5) for each in delimiters).lstrip(". \n")


def chunk_sequentially(text, max_tokens, overlap):
    """Applies the documented rule to a text in which each letter and each period is a token."""
    offsets = [i for i, character in enumerate(text) if not character.isspace()]
    # By token index, the text from the previous token up to this one, if it has whitespace.
    gaps = {i: text[offsets[i - 1] : offsets[i]] for i in range(1, len(offsets))}
    gaps = {i: gap for i, gap in gaps.items() if len(gap) > 1}
    spans, first, covered = [], 0, 0
    while covered < len(offsets):
        stop = len(offsets)
        if first + max_tokens < stop:
            stops = [i for i in range(covered + 1, first + max_tokens + 1) if i in gaps]
            half_full = [i for i in stops if 2 * (i - first) >= max_tokens]
            preferred = ([i for i in half_full if each in gaps[i]] for each in SEPARATORS)
            stop = next(filter(None, preferred), stops)[-1]
        spans.append((offsets[first], offsets[stop - 1] + 1))
        overlaps = (i for i in range(max(stop - overlap, first + 1), stop) if i in gaps)
        first, covered = next(overlaps, stop), stop
    return spans


@pytest.mark.parametrize(
    "name", [*(pytest.param(x, marks=pytest.mark.hub) for x in ("bert", "roberta", "t5")), "proto"]
)
@pytest.mark.parametrize(("max_tokens", "overlap"), [(12, 5), (64, 0)])
def test_chunks_fit_and_cover_text(name, max_tokens, overlap):
    tokenizer = load_tokenizer(name)
    chunks = tokenizer.chunk(TEXTS, max_tokens, overlap)
    assert_chunks_fit_and_cover_texts(tokenizer, TEXTS, chunks, max_tokens)
    overlaps = [
        start < end for start, end in zip(chunks["start"][0][1:], chunks["end"][0], strict=False)
    ]
    assert np.mean(overlaps) > 0.5 if overlap else not any(overlaps)
    if not overlap:
        assert np.mean(tokenizer.count(chunks["text"])[0]) > 0.9 * max_tokens
        assert all(" " in DOCUMENT[end - 1 : end + 1] for end in chunks["end"][0][:-1])


def test_chunks_end_at_first_separator_that_leaves_them_half_full():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "##a", "."])
    generator = random.Random(0)
    # The long texts have several blocks. In the last, those never reach a common state.
    texts = [generate_document(generator, count) for count in [0, 1, 5, 50, 300, 2000] * 5]
    texts.append("aaaaa " * 700)
    for max_tokens, overlap in [(12, 0), (17, 5), (40, 30)]:
        chunks = tokenizer.chunk(texts, max_tokens, overlap, separators=SEPARATORS)
        for text, *spans in zip(texts, chunks["start"], chunks["end"], strict=True):
            assert list(zip(*spans, strict=True)) == chunk_sequentially(text, max_tokens, overlap)


@pytest.mark.parametrize("name", ["byte_pair", "proto"])
def test_chunks_with_separators_fit_and_cover_text(name):
    tokenizer = load_tokenizer(name)
    texts = ["\n".join(ENGLISH[:30]), *TEXTS[1:]]
    for overlap in (5, 0):
        # The last two occur inside tokens and grapheme clusters.
        chunks = tokenizer.chunk(texts, 12, overlap, separators=["\n", "，", "h", "👍"])
        assert_chunks_fit_and_cover_texts(tokenizer, texts, chunks, 12)
    for starts, ends in zip(chunks["start"], chunks["end"], strict=True):
        assert all(end <= start for start, end in zip(starts[1:], ends, strict=False))


def test_half_full_is_measured_on_chunk_alone():
    # As in GPT-2, two newlines are one token only at the end of a text.
    tokenizer = keras_tok.BytePairTokenizer(["a", "Ġ", "Ċ", "ĊĊ"], ["Ċ Ċ"])
    with run_eagerly():
        chunks = tokenizer.chunk(["aa\n\naa aaaa", "aaa\n\na aaaa"], 8, separators="\n\n")
    assert chunks["text"] == [["aa\n\naa ", "aaaa"], ["aaa\n\n", "a aaaa"]]


def test_separator_splits_in_its_whitespace_even_inside_token():
    tokens = ["a", "#", "|", "Ġ", "Ċ", "|a"]
    tokenizer = keras_tok.BytePairTokenizer(tokens, ["| a"], split_pattern=r"\|?a+|\s|\S")
    texts = ["aaa\n# aaa", "aaa|aa|aaa", "a|aaaa aaa", "aaa|aaa"]
    with run_eagerly():
        chunks = tokenizer.chunk(texts, 6, separators=["\n# ", "|"])
    assert chunks["text"] == [
        ["aaa\n", "# aaa"],
        ["aaa|aa|", "aaa"],
        ["a|aaaa ", "aaa"],
        ["aaa|aaa"],
    ]


@pytest.mark.parametrize("separators", [["\n", ""], [b"\n"], {"\n", ". "}, 1, "\ud800"])
def test_invalid_separators_raise(separators):
    with pytest.raises(ValueError, match="Received separators="):
        build_byte_tokenizer().chunk("tea", 4, separators=separators)


def test_chunks_include_characters_that_normalizer_drops():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "the"], strip_accents=True)
    chunks = tokenizer.chunk(" \u200bthe\u0301 the\u0301 ", 1)
    assert chunks["text"] == ["\u200bthe\u0301", "the\u0301"]


def test_chunk_runs_in_dataset_and_counts_special_tokens():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "[SEP]", "hot", "tea"], add_eos=True)
    texts = tf.data.Dataset.from_tensors(["hot tea hot", ""])
    chunks, counts = convert_to_python(
        next(iter(texts.map(lambda x: (tokenizer.chunk(x, 3), tokenizer.count(x)))))
    )
    assert chunks == {"text": [["hot tea", "hot"], []], "start": [[0, 8], []], "end": [[7, 11], []]}
    assert counts == [4, 1]
    assert tokenizer.chunk([], 3) == {"text": [], "start": [], "end": []}


def test_character_or_overlap_that_exceeds_max_tokens_raises():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Increase `max_tokens`"):
        build_byte_tokenizer().chunk("😀", 1)
    with pytest.raises(ValueError, match="overlap=4"):
        build_byte_tokenizer().chunk("tea", 4, overlap=4)


def test_max_tokens_and_overlap_do_not_retrace(monkeypatch):
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "tea"])
    tokenizer.chunk("tea", 1)
    monkeypatch.setattr(tf, "function", None)
    assert [len(tokenizer.chunk("tea " * 6, n, n - 1)["text"]) for n in (2, 3, 6)] == [5, 4, 1]


@pytest.mark.parametrize("cluster", ["น้ำ", "ที่", "e\u0301\u0323", "👩\u200d🔬", "🇺🇦", "👍🏽"])
def test_grapheme_cluster_is_not_split_if_it_fits(cluster):
    tokenizer = build_byte_tokenizer()
    byte_count = len(cluster.encode())
    chunks = tokenizer.chunk(cluster * 20, 2 * byte_count - 1)["text"]
    assert chunks == [cluster] * 20
    assert "".join(tokenizer.chunk(cluster * 3, 4)["text"]) == cluster * 3
