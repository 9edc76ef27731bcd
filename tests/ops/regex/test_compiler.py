"""Compares compiled regexes with the regex engine of `tokenizers`."""

import os
import random
import re

import pytest
import tensorflow as tf
from tokenizers import Regex, pre_tokenizers

from keras_tok.ops.core.text import ROW_MARKER, Text
from keras_tok.ops.pre_tokenizers.sequence import PreTokenizerSequence
from keras_tok.ops.regex.compiler import compile_regex
from keras_tok.spec.pre_tokenizers import SplitByPattern
from tests.random_pipelines import BEHAVIORS, generate_pattern
from tests.texts import SENTENCES, generate_random_texts

TEXTS = SENTENCES + generate_random_texts(400)
REAL_PATTERNS = [
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"\d{1,3}(?=(?:\d{3})*\b)",
    r"(?=(\d{3})+(?!\d))",
    r"[\p{Han}]+|[\p{Lu}\p{Lo}&&[^\p{Han}]]*[\p{Ll}\p{Lo}&&[^\p{Han}]]+(?i:'s|'ll)?|\s+(?!\S)|\s+",
    r"[!-/:-~！-／：-～‘-‟　-。]+|\s?[\x{4e00}-\u9fa5]+|\s+$",
    r"'(?i:[sdmt]|ll)|[^\r\n\p{L}\p{N}]?+\p{L}++|(?>\p{N}{1,2})\d| ?[^\s\p{L}]++[\r\n]*+|\s++\z",
]


def assert_splits_match_reference(*splits):
    """Compares the words of `TEXTS`. Each of `splits` is (pattern, behavior, invert)."""
    steps = [
        SplitByPattern(pattern, behavior.title().replace("_", ""), invert)
        for pattern, behavior, invert in splits
    ]
    _, words = PreTokenizerSequence(steps)(Text.join(tf.constant(TEXTS)))
    rows = []
    for word in words.strings.numpy():
        rows.append([]) if word == ROW_MARKER else rows[-1].append(word.decode())
    assert rows.pop() == []  # The final row marker is not followed by a row.
    reference = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), *options) for pattern, *options in splits]
    )
    assert len(rows) == len(TEXTS), splits
    for text, row in zip(TEXTS, rows, strict=True):
        assert row == [word for word, _ in reference.pre_tokenize_str(text)], (splits, text)


@pytest.mark.parametrize("pattern", REAL_PATTERNS)
def test_real_pattern_matches_reference(pattern):
    for behavior in BEHAVIORS:
        assert_splits_match_reference((pattern, behavior, False))
    assert_splits_match_reference((r"\p{P}", "isolated", False), (pattern, "removed", True))


def test_random_pattern_sequences_match_reference():
    generator, unsupported, pattern_count = (
        random.Random(0),
        [],
        int(os.environ.get("PATTERNS", 150)),
    )
    for _ in range(pattern_count):
        splits = [
            (generate_pattern(generator), generator.choice(BEHAVIORS), generator.random() < 0.3)
            for _ in range(generator.choice([1, 1, 2]))
        ]
        try:
            assert_splits_match_reference(*splits)
        except ValueError as error:
            assert re.search("read again|too many|gets wrong", str(error))
            unsupported.append(splits)
    assert len(unsupported) < pattern_count * 0.2


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"a+b|a", "read again"),
        (r"\s*[\r\n]+|\s", "read again"),
        (r"x[^y]*y|x", "read again"),
        (r"(?:abc)+d|a", "read again"),
        (r"\s*", "empty string"),
        (r"(a)\1", r"escape \\1"),
        (r"\p{Klingon}", "Klingon"),
        (r"(?i:ss)", "case-insensitive"),
        (r"(?=(a|bb)+c).", "variable-width"),
        (r"(a", r"unmatched \("),
        (r"[a", "unterminated character set"),
    ],
)
def test_unsupported_pattern_raises(pattern, reason):
    with pytest.raises(ValueError, match=reason):
        compile_regex(pattern)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"<!--.*?-->|.", "read again"),
        (r"\[[^\]]+\]|\w+|.", "read again"),
        (r"(?:ab|cd){3}x.*y|.", "read again"),
        (r"a(?=(?:b|cd){1,500}e)", "over 256 passes"),
        (f"(?:{'|'.join(map(chr, range(0x100, 0x164)))})+x|z", "steps to check"),
    ],
)
def test_slow_pattern_raises(pattern, reason):
    with pytest.raises(ValueError, match=reason):
        compile_regex(pattern)


@pytest.mark.parametrize("pattern", [r"a(?=.{1,1000}b)", r"a(?=.{7,300}b)", r"(?<=a{130})b"])
def test_long_count_in_a_lookaround_matches_python(pattern):
    lengths = (0, 1, 6, 7, 129, 130, 300, 301, 1000, 1001)
    text = "\n".join(f"a{filler * n}b" for n in lengths for filler in "ax")
    starts, _ = compile_regex(pattern).find(Text.join(tf.constant([text])))
    assert (starts - 1).numpy().tolist() == [match.start() for match in re.finditer(pattern, text)]
