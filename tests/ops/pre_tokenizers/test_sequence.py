import base64
import itertools

import pytest
import tensorflow as tf
import tiktoken
from tokenizers import Regex, pre_tokenizers

import keras_tok
from keras_tok.ops.core.text import ROW_MARKER, Text
from keras_tok.ops.core.translation import Translation
from keras_tok.ops.pre_tokenizers.fast_paths import WhitespacePreTokenizer
from keras_tok.ops.pre_tokenizers.sequence import PreTokenizerSequence
from keras_tok.spec import byte_alphabet
from keras_tok.spec.pre_tokenizers import BERT_SPLIT, SplitAtClass, SplitByPattern
from keras_tok.spec.split_patterns import PATTERNS_BY_NAME, parse_split_pattern
from tests import models
from tests.texts import SENTENCES, generate_random_texts

# The cl100k pattern in tiktoken's syntax.
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


def build_whitespace_pre_tokenizer(steps):
    return lambda text: WhitespacePreTokenizer()(
        Translation(WhitespacePreTokenizer.build_spacing_map(steps))(text)
    )


def split_words(steps, texts, build_pre_tokenizer=PreTokenizerSequence):
    rows = []
    for word in build_pre_tokenizer(steps)(Text.join(tf.constant(texts)))[1].strings.numpy():
        rows.append([]) if word == ROW_MARKER else rows[-1].append(word.decode())
    return rows[:-1]


def split_reference_words(pre_tokenizer, texts):
    return [[word for word, _ in pre_tokenizer.pre_tokenize_str(text)] for text in texts]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [(name, pattern) for name, patterns in PATTERNS_BY_NAME.items() for pattern in patterns],
)
def test_named_pattern_matches_reference(name, pattern):
    texts = SENTENCES + generate_random_texts(15_000)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    assert split_words([SplitByPattern(pattern)], texts) == split_reference_words(split, texts)


@pytest.mark.parametrize("name", ["o200k", "tekken"])
def test_case_accent_and_symbol_combinations_match_reference(name):
    texts = ["".join(characters) for characters in itertools.product("sA漢\u0301!/' \n", repeat=5)]
    texts += ["it's's's's", "!\n/!\u0301\n/!\u0301\n/", "a漢漢BCd漢EF"]
    split = pre_tokenizers.Split(Regex(PATTERNS_BY_NAME[name][0]), "isolated")
    assert split_words([parse_split_pattern(name)], texts) == split_reference_words(split, texts)


@pytest.mark.parametrize("name", ["gpt2", "cl100k", "qwen2", "o200k"])
def test_pattern_after_digit_split_matches_reference(name):
    texts = generate_random_texts(5000)
    reference_steps = [
        pre_tokenizers.Digits(),
        pre_tokenizers.Split(Regex(PATTERNS_BY_NAME[name][0]), "isolated"),
    ]
    steps = [SplitAtClass("digit", "Contiguous"), parse_split_pattern(name)]
    expected = split_reference_words(pre_tokenizers.Sequence(reference_steps), texts)
    assert split_words(steps, texts) == expected


@pytest.mark.parametrize(
    "build_pre_tokenizer", [PreTokenizerSequence, build_whitespace_pre_tokenizer]
)
def test_class_splits_match_reference(build_pre_tokenizer):
    texts = SENTENCES + generate_random_texts(5000)
    reference_steps = [
        pre_tokenizers.BertPreTokenizer(),
        pre_tokenizers.Digits(individual_digits=True),
    ]
    expected = split_reference_words(pre_tokenizers.Sequence(reference_steps), texts)
    assert split_words((*BERT_SPLIT, SplitAtClass("digit")), texts, build_pre_tokenizer) == expected


@pytest.mark.hub
@pytest.mark.parametrize(
    "pattern",
    [CL100K, PATTERNS_BY_NAME["o200k"][0], CL100K.replace("{1,3}", "{1,2}")],
    ids=["cl100k", "o200k", "compiled"],
)
def test_rank_file_ids_match_tiktoken(pattern, tmp_path):
    vocabulary = models.load_reference("modernbert").get_vocab(with_added_tokens=False)
    tokens = [bytes([byte]) for byte in range(256)]
    tokens += filter(None, byte_alphabet.decode_tokens(sorted(vocabulary, key=vocabulary.get)))
    ranks = {token: rank for rank, token in enumerate(dict.fromkeys(tokens))}
    path = tmp_path / "ranks.tiktoken"
    path.write_bytes(b"".join(b"%b %d\n" % (base64.b64encode(t), r) for t, r in ranks.items()))
    special_tokens = {"<|end|>": len(ranks) + 5}

    reference = tiktoken.Encoding(
        "test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special_tokens
    )
    tokenizer = keras_tok.BytePairTokenizer.from_tiktoken(
        path, split_pattern=pattern, special_tokens=special_tokens, special_tokens_in_strings=True
    )
    for texts in (models.ENGLISH[:300], [*generate_random_texts(3000), "a \n<|end|> b"]):
        assert tokenizer(texts) == reference.encode_batch(texts, allowed_special="all")


def test_unknown_pattern_name_raises():
    with pytest.raises(ValueError, match="Expected a regex, or one of gpt2"):
        keras_tok.BytePairTokenizer(["a"], [], split_pattern="gpt4")
