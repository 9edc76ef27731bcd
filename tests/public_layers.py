"""Builds each public layer, with a batch of inputs for it."""

import functools

import keras_tok
from tests import models
from tests.fixtures.make import MASK_ALL

TEXTS = ["The value is [MASK] <mask> here.", "", "naïve 東京 😀"]
PAIRS = (["What is it?", "", "é"], TEXTS)
ALL_CLASS_NAMES = [name for name in keras_tok.__all__ if name[0].isupper()]
ALL_CLASS_NAMES = sorted(set(ALL_CLASS_NAMES) - {"Preprocessor", "Tokenizer"})
# `EntityDecoder` takes three arguments, so it has tests of its own.
CLASS_NAMES = [name for name in ALL_CLASS_NAMES if name != "EntityDecoder"]


def build_layer(name):
    """Returns a new layer, with options that differ from the defaults, and a batch for it."""
    word_piece = functools.partial(models.build_tiny_tokenizer, "word_piece")
    match name:
        case "WordPieceTokenizer":
            return word_piece(sequence_length=9, add_bos=True, dtype="int64"), TEXTS
        case "BytePairTokenizer":
            return models.build_tiny_tokenizer("byte_pair", special_tokens_in_strings=True), TEXTS
        case "SentencePieceTokenizer":
            return models.build_tiny_tokenizer("sentence_piece", add_eos=True).with_added_tokens(
                ["東"], special=False
            ), TEXTS
        case "TextPreprocessor":
            return keras_tok.TextPreprocessor(word_piece(), 12, padding_side="left"), TEXTS
        case "PairPreprocessor":
            return keras_tok.PairPreprocessor(word_piece(), 12, truncate="waterfall"), PAIRS
        case "MaskedLMPreprocessor":
            return keras_tok.MaskedLMPreprocessor(word_piece(), 12, seed=3, **MASK_ALL), TEXTS
        case "MaskGenerator":
            return keras_tok.MaskGenerator(word_piece(), **MASK_ALL), [
                [2, 90, 91, 3],
                [2, 92, 3, 0],
            ]
        case "CausalLMPreprocessor":
            return keras_tok.CausalLMPreprocessor(word_piece(), 12, add_end_token=False), TEXTS
        case "QuestionAnsweringPreprocessor":
            return keras_tok.QuestionAnsweringPreprocessor(word_piece(), 20, stride=2), PAIRS
        case "TokenClassificationPreprocessor":
            words = [["The", "values"], ["東京", ""]]
            return keras_tok.TokenClassificationPreprocessor(word_piece(), 8), words
        case "Seq2SeqPreprocessor":
            return keras_tok.Seq2SeqPreprocessor(
                word_piece(), 12, 9, decoder_start_token_id=4
            ), PAIRS
        case "SpanCorruptionPreprocessor":
            # Of two tokens the second is the span, so the result does not depend on a seed.
            tokenizer = word_piece().with_added_tokens(["<extra_id_0>"])
            return keras_tok.SpanCorruptionPreprocessor(tokenizer, 6, 5, seed=3), ["the is", ""]
        case "PreferencePreprocessor":
            return keras_tok.PreferencePreprocessor(word_piece(), 40), (*PAIRS, TEXTS[::-1])
        case "SubwordVectorization":
            vocabulary = ["the", "value", "i", "##s", "."]
            options = {"output_sequence_length": 9, "dtype": "int32"}
            return keras_tok.SubwordVectorization(vocabulary=vocabulary, **options), TEXTS
        case "ChatPreprocessor":
            template = "{% for m in messages %}{{ m.role + ':' + m.content }}[SEP]{% endfor %}"
            chats = {
                "role": [["user", "assistant"], ["user", ""]],
                "content": [TEXTS[::2], ["a", ""]],
            }
            return keras_tok.ChatPreprocessor(word_piece(), 40, chat_template=template), chats
    raise AssertionError(f"Add the public layer {name} to this file.")
