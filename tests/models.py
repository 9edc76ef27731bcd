"""Tokenizers for tests: pretrained ones with their references, and tiny ones trained here."""

import functools
import io
import json

import huggingface_hub
import pytest
import sentencepiece
import tokenizers

import keras_tok
from tests.english import ENGLISH

HUB_IDS = {
    "bert": "google-bert/bert-base-uncased",
    "bert-cased": "google-bert/bert-base-cased",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "bart": "facebook/bart-large-cnn",
    "whisper": "openai/whisper-tiny",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "albert": "albert/albert-base-v2",
}
TOKENIZER_TYPES = ("word_piece", "byte_pair", "sentence_piece")


def mark_hub_models(*names):
    """Returns test parameters for `names`, with the `hub` mark on those in `HUB_IDS`."""
    return [
        pytest.param(name, marks=pytest.mark.hub) if name in HUB_IDS else name for name in names
    ]


def download_hub_file(name, file="tokenizer.json"):
    return huggingface_hub.hf_hub_download(HUB_IDS[name], file)


@functools.cache
def load_pretrained(name, **options):
    return keras_tok.from_pretrained(HUB_IDS[name], **options)


def load_reference(name):
    """Returns a new `tokenizers` tokenizer that neither truncates nor pads."""
    tokenizer = tokenizers.Tokenizer.from_file(download_hub_file(name))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


@functools.cache
def train_proto(vocab_size=400, **options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(ENGLISH[:400]),
        model_writer=proto,
        vocab_size=vocab_size,
        minloglevel=2,
        **options,
    )
    return proto.getvalue()


@functools.cache
def train_reference_model(tokenizer_type):
    if tokenizer_type == "word_piece":
        tokenizer = tokenizers.BertWordPieceTokenizer()
        tokenizer.train_from_iterator(ENGLISH[:400], 400, show_progress=False)
    elif tokenizer_type == "clip":
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(end_of_word_suffix="</w>"))
        byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(
            [tokenizers.pre_tokenizers.Whitespace(), byte_level]
        )
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=600,
            special_tokens=[character + "</w>" for character in byte_level.alphabet()],
            initial_alphabet=byte_level.alphabet(),
            end_of_word_suffix="</w>",
            show_progress=False,
        )
        tokenizer.train_from_iterator(ENGLISH[:400], trainer)
    else:
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        special_tokens = ["<s>", "<pad>", "</s>", "<mask>"]
        tokenizer.train_from_iterator(
            ENGLISH[:400], 400, show_progress=False, special_tokens=special_tokens
        )
    return json.loads(tokenizer.to_str())["model"]


def build_tiny_tokenizer(tokenizer_type, **options):
    """Returns a new tokenizer of about 400 tokens, with start, end and mask tokens."""
    if tokenizer_type == "sentence_piece":
        return keras_tok.SentencePieceTokenizer(train_proto(), mask_token="[MASK]", **options)
    model = train_reference_model(tokenizer_type)
    if tokenizer_type == "word_piece":
        return keras_tok.WordPieceTokenizer(model["vocab"], lowercase=True, **options)
    return keras_tok.BytePairTokenizer(model["vocab"], model["merges"], **options)


@functools.cache
def get_tiny_tokenizer(tokenizer_type, **options):
    """Returns a tiny tokenizer that tests share, with its traced graphs. Do not modify it."""
    return build_tiny_tokenizer(tokenizer_type, **options)
