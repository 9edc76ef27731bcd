"""Small SentencePiece normalization tables.

The default table has 225,000 rules, and building its ops dominates the cost of a tiny tokenizer.
Tests that create many tokenizers keep only the rules that their texts can match.
"""

import functools
import string
import unicodedata

import sentencepiece

from keras_tok.ops.core.proto_schema import ModelProto, NormalizerSpec
from tests import models


def compile_charsmap(rules):
    """Returns the `precompiled_charsmap` of a list of (source, replacement) pairs."""
    spec = sentencepiece.SentencePieceNormalizer(norm_map=rules).serialized_normalizer_spec()
    return NormalizerSpec.FromString(spec).precompiled_charsmap


@functools.cache
def build_small_charsmap(text):
    """Returns the default rules that can match the characters of `text`, or ASCII."""
    text += unicodedata.normalize("NFKD", text)  # Other normalizers may precede the table.
    alphabet = set(text + text.lower() + string.printable)
    return compile_charsmap([rule for rule in _list_rules() if alphabet.issuperset(rule[0])])


def train_small_proto(text, vocab_size=400, **options):
    """Returns `models.train_proto`'s result, with the default table restricted to `text`."""
    proto = ModelProto.FromString(models.train_proto(vocab_size, **options))
    if proto.normalizer_spec.name == "nmt_nfkc":
        proto.normalizer_spec.precompiled_charsmap = build_small_charsmap(text)
    return proto.SerializeToString()


@functools.cache
def _list_rules():
    return sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").decompile()
