"""The immutable data that describes a tokenizer.

Readers and trainers produce a `TokenizerSpec`. The ops are built from it, and it is serialized.
"""

from keras_tok.spec.models import BPE, Model, PieceLookup, Unigram, WordLevel, WordPiece
from keras_tok.spec.normalizers import SPACE_SYMBOL
from keras_tok.spec.pre_tokenizers import WhitespaceOptions
from keras_tok.spec.settings import Settings
from keras_tok.spec.template import (
    BERT_TEMPLATE,
    EMPTY_TEMPLATE,
    ROBERTA_TEMPLATE,
    SequenceTemplate,
    TemplateItem,
    parse_template,
)
from keras_tok.spec.tokenizer_spec import OFFSET_STYLES, TokenizerSpec
from keras_tok.spec.vocabulary import (
    DEFAULT_SPECIAL_TOKENS,
    DEFAULT_TOKENS_BY_TYPE,
    MAX_UNUSED_IDS,
    AddedToken,
    Vocabulary,
)

__all__ = [
    "BERT_TEMPLATE",
    "BPE",
    "DEFAULT_SPECIAL_TOKENS",
    "DEFAULT_TOKENS_BY_TYPE",
    "EMPTY_TEMPLATE",
    "MAX_UNUSED_IDS",
    "OFFSET_STYLES",
    "ROBERTA_TEMPLATE",
    "SPACE_SYMBOL",
    "AddedToken",
    "Model",
    "PieceLookup",
    "SequenceTemplate",
    "Settings",
    "TemplateItem",
    "TokenizerSpec",
    "Unigram",
    "Vocabulary",
    "WhitespaceOptions",
    "WordLevel",
    "WordPiece",
    "parse_template",
]
