import functools
import random

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from tokenizers import decoders

import keras_tok
from keras_tok.spec import byte_alphabet
from tests import models
from tests.texts import SENTENCES

PIECES = [
    "a",
    "b",
    "ab",
    "ba",
    "aab",
    "▁",
    "▁a",
    "b▁",
    "a</w>",
    "ab</w>",
    "]",
    "^-",
    "\\",
    "é",
    "\n",
]
DECODERS = {
    "metaspace": [decoders.Metaspace()],
    "end_of_word_suffix": [decoders.BPEDecoder()],
    "strip": [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)],
    "strip_end": [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 2, 1)],
    "whole_text": [decoders.Fuse(), decoders.Replace("▁", " ")],
}


@functools.cache
def build_byte_tokenizer():
    return keras_tok.BytePairTokenizer(list(byte_alphabet.ALPHABET), [], special_tokens=["<end>"])


def build_tokenizer(decoder_name, directory):
    reference = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({piece: i for i, piece in enumerate(PIECES)}, "a")
    )
    reference.decoder = decoders.Sequence(DECODERS[decoder_name])
    reference.save(str(directory / "tokenizer.json"))
    return keras_tok.from_pretrained(directory / "tokenizer.json")


def run_stream(stream, ids):
    return [*map(stream.step, ids), stream.flush()]


def run_until_stopped(stream, ids):
    text = ""
    for token_id in ids:
        text += stream.step(token_id)
        if stream.is_stopped:
            break
    return text + stream.flush()


@pytest.mark.hub
@pytest.mark.parametrize("name", ["bert", "roberta", "t5"])
@pytest.mark.parametrize("skip", [False, True])
def test_pieces_join_to_detokenized_text(name, skip):
    tokenizer, generator = models.load_pretrained(name), random.Random(0)
    pool = [*range(300), *tokenizer.special_token_ids * 5, *tokenizer("a \n b")]
    rows = tokenizer(SENTENCES)
    rows += [generator.choices(pool, k=generator.randrange(9)) for _ in range(300)]
    stream = tokenizer.decode_stream(skip_special_tokens=skip)
    expected = tokenizer.detokenize(rows, skip_special_tokens=skip)
    assert ["".join(run_stream(stream, row)) for row in rows] == expected


@pytest.mark.parametrize("decoder_name", DECODERS)
def test_pieces_join_to_text_between_prompt_and_first_stop_string(decoder_name, tmp_path):
    tokenizer, generator = build_tokenizer(decoder_name, tmp_path), random.Random(0)
    prompts, completions = (
        [generator.choices(range(len(PIECES)), k=generator.randrange(limit)) for _ in range(150)]
        for limit in (4, 12)
    )
    texts = tokenizer.detokenize([a + b for a, b in zip(prompts, completions, strict=True)])
    stopped_count = 0
    for prompt_ids, ids, prompt, text in zip(
        prompts, completions, tokenizer.detokenize(prompts), texts, strict=True
    ):
        # Substrings of the text overlap each other, and may lie in the prompt.
        starts = generator.choices(range(len(text) + 1), k=generator.randrange(4))
        stop_strings = [
            text[i : i + generator.randrange(5)] + generator.choice("ab ") for i in starts
        ]
        assert text.startswith(prompt)
        text = text.removeprefix(prompt)
        matches = [text.index(stop_string) for stop_string in stop_strings if stop_string in text]
        expected = text[: min(matches, default=None)]
        stream = tokenizer.decode_stream(prompt_ids=prompt_ids, stop_strings=stop_strings)
        assert ("".join(run_stream(stream, ids)), stream.is_stopped) == (expected, bool(matches))
        assert (run_until_stopped(stream, ids), stream.is_stopped) == (expected, bool(matches))
        stopped_count += bool(matches)
    assert 15 < stopped_count < 135


def test_decode_stream_buffers_incomplete_utf8():
    tokenizer = build_byte_tokenizer()
    assert run_stream(tokenizer.decode_stream(), tokenizer("aé")) == ["a", "", "é", ""]
    assert run_stream(tokenizer.decode_stream(), tokenizer("é")[:1]) == ["", "\ufffd"]


def test_character_that_prompt_leaves_incomplete_is_returned_once_complete():
    tokenizer = build_byte_tokenizer()
    first, second, exclamation = tokenizer("é!")
    stream = tokenizer.decode_stream(prompt_ids=np.array([exclamation, first]))
    assert run_stream(stream, [second, exclamation]) == ["é", "!", ""]
    assert run_stream(stream, [exclamation]) == ["!", ""]  # U+FFFD belongs to the prompt.
    assert run_stream(stream, []) == [""]


def test_only_possible_start_of_stop_string_is_buffered():
    tokenizer = build_byte_tokenizer()
    stream = tokenizer.decode_stream(prompt_ids=tf.constant(tokenizer("EN")), stop_strings="END")
    assert run_stream(stream, tokenizer("DEExEN")) == ["D", "", "E", "Ex", "", "", "EN"]
    assert (stream.flush(), stream.is_stopped) == ("", False)
    steps = [(stream.step(token_id), stream.is_stopped) for token_id in tokenizer("aENDb")]
    assert steps == [("a", False), ("", False), ("", False), ("", True), ("", True)]
    assert (stream.flush(), stream.is_stopped) == ("", True)


@pytest.mark.parametrize(("text", "expected"), [("xabcd", "x"), ("xabcy", "xa"), ("xabc", "xa")])
def test_stop_string_that_starts_first_takes_precedence(text, expected):
    tokenizer = build_byte_tokenizer()
    stream = tokenizer.decode_stream(stop_strings=["bc", "abcd"])
    assert (run_until_stopped(stream, tokenizer(text)), stream.is_stopped) == (expected, True)


@pytest.mark.parametrize("skip", [False, True])
def test_special_token_is_stop_string_even_if_skipped(skip):
    tokenizer = build_byte_tokenizer()
    ids = [*tokenizer("a<"), tokenizer.token_to_id("<end>"), *tokenizer("b")]
    stream = tokenizer.decode_stream(
        prompt_ids=ids, stop_strings=["<end>"], skip_special_tokens=skip
    )
    assert (run_stream(stream, ids), stream.is_stopped) == (["a", "", "<", "", ""], True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_strings": ["a", ""]}, r"stop_strings=\['a', ''\]"),
        ({"stop_strings": [1]}, r"stop_strings=\[1\]"),
        ({"stop_strings": "<end>\n", "skip_special_tokens": True}, "Pass '<end>' alone"),
        ({"prompt_ids": [[1, 2]]}, r"`prompt_ids` of shape \(1, 2\)"),
        ({"prompt_ids": [-100]}, "id -100"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        build_byte_tokenizer().decode_stream(**options)


def test_id_outside_vocabulary_raises():
    with pytest.raises(ValueError, match="id 257"):
        build_byte_tokenizer().decode_stream().step(257)
