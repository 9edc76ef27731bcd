"""Keras 3 layers that turn text into a model's inputs and back."""

from keras_tok import _requirements  # noqa: F401  # isort: skip  # It must be imported first.
from keras_tok.keras_hub.attach import attach
from keras_tok.keras_hub.packed_model import build_packed_model
from keras_tok.preprocessors.causal_lm import CausalLMPreprocessor
from keras_tok.preprocessors.chat import ChatPreprocessor
from keras_tok.preprocessors.common.base import Preprocessor
from keras_tok.preprocessors.entities import EntityDecoder
from keras_tok.preprocessors.masked_lm import MaskedLMPreprocessor, MaskGenerator
from keras_tok.preprocessors.preference import PreferencePreprocessor
from keras_tok.preprocessors.question_answering import QuestionAnsweringPreprocessor
from keras_tok.preprocessors.seq2seq import Seq2SeqPreprocessor
from keras_tok.preprocessors.span_corruption import SpanCorruptionPreprocessor
from keras_tok.preprocessors.text import PairPreprocessor, TextPreprocessor
from keras_tok.preprocessors.token_classification import TokenClassificationPreprocessor
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.byte_pair import BytePairTokenizer
from keras_tok.tokenizers.embeddings import extend_embeddings
from keras_tok.tokenizers.pretrained import from_pretrained
from keras_tok.tokenizers.sentence_piece import SentencePieceTokenizer
from keras_tok.tokenizers.vectorization import SubwordVectorization
from keras_tok.tokenizers.word_piece import WordPieceTokenizer

__version__ = "0.3.0.dev0"

__all__ = [
    "BytePairTokenizer",
    "CausalLMPreprocessor",
    "ChatPreprocessor",
    "EntityDecoder",
    "MaskGenerator",
    "MaskedLMPreprocessor",
    "PairPreprocessor",
    "PreferencePreprocessor",
    "Preprocessor",
    "QuestionAnsweringPreprocessor",
    "SentencePieceTokenizer",
    "Seq2SeqPreprocessor",
    "SpanCorruptionPreprocessor",
    "SubwordVectorization",
    "TextPreprocessor",
    "TokenClassificationPreprocessor",
    "Tokenizer",
    "WordPieceTokenizer",
    "attach",
    "build_packed_model",
    "extend_embeddings",
    "from_pretrained",
]
