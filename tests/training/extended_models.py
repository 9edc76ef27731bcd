"""Tiny tokenizers of each model and source format, and their extensions to Cyrillic text."""

import base64
import functools
import string
import tempfile
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

import keras_tok
from keras_tok.spec import byte_alphabet
from tests.models import (
    ENGLISH,
    build_tiny_tokenizer,
    train_proto,
    train_reference_model,
)

CYRILLIC_LETTERS = "абцдефгхіжклмнопщрстувшчиз"
_TO_CYRILLIC = str.maketrans(string.ascii_lowercase, CYRILLIC_LETTERS)
TEXT, HELD_OUT = (
    [line.lower().translate(_TO_CYRILLIC) for line in lines]
    for lines in (ENGLISH[:150], ENGLISH[150:180])
)
TOKEN_COUNT = 200


def load_from_reference(reference):
    with tempfile.TemporaryDirectory() as directory:
        reference.save(f"{directory}/tokenizer.json")
        return keras_tok.from_pretrained(f"{directory}/tokenizer.json")


def save_as_reference(tokenizer, directory):
    tokenizer.save_pretrained(directory)
    return tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))


def build_tiktoken():
    """Returns a tokenizer whose special token follows two unused ids."""
    ids = train_reference_model("byte_pair")["vocab"]
    tokens = byte_alphabet.decode_tokens(sorted(ids, key=ids.get)[4:])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ranks.tiktoken")
        path.write_bytes(b"\n".join(base64.b64encode(t) + b" %d" % i for i, t in enumerate(tokens)))
        return keras_tok.BytePairTokenizer.from_tiktoken(
            path, split_pattern="cl100k", special_tokens={"<|endoftext|>": len(tokens) + 2}
        )


def build_character_bpe(pre_tokenizer, decoder, **affixes):
    reference = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", **affixes))
    reference.pre_tokenizer, reference.decoder = pre_tokenizer, decoder
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=["<unk>"], show_progress=False, **affixes
    )
    reference.train_from_iterator(ENGLISH[:150], trainer)
    reference.add_tokens(["teapot"])
    return load_from_reference(reference)


def build_clip():
    model = train_reference_model("clip")
    merges = list(map(tuple, model["merges"]))
    reference = tokenizers.Tokenizer(models.BPE(model["vocab"], merges, end_of_word_suffix="</w>"))
    reference.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    return load_from_reference(reference)


def build_sentence_piece(**options):
    proto = train_proto(600, character_coverage=1.0, **options)
    return keras_tok.SentencePieceTokenizer(proto, special_tokens=["<x>"])


BUILDERS = {
    "word_piece": lambda: build_tiny_tokenizer("word_piece", special_tokens=["<x>"]),
    "byte_pair": lambda: build_tiny_tokenizer("byte_pair", special_tokens=["<x>"]),
    "tiktoken": build_tiktoken,
    "clip": build_clip,
    "metaspace_bpe": lambda: build_character_bpe(pre_tokenizers.Metaspace(), decoders.Metaspace()),
    "prefixed_bpe": lambda: build_character_bpe(
        pre_tokenizers.WhitespaceSplit(), decoders.WordPiece(), continuing_subword_prefix="##"
    ),
    "unigram": build_sentence_piece,
    "unigram_with_byte_fallback": lambda: build_sentence_piece(byte_fallback=True),
    "bpe_with_byte_fallback": lambda: build_sentence_piece(model_type="bpe", byte_fallback=True),
}


@functools.cache
def build_pair(name):
    """Returns a tokenizer and its extension."""
    tokenizer = BUILDERS[name]()
    return tokenizer, tokenizer.extend_vocabulary(TEXT, TOKEN_COUNT)


def list_new_tokens(tokenizer, extended):
    return extended.get_vocabulary()[tokenizer.vocabulary_size() :]
