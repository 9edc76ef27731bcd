"""The size of a trained vocabulary, and the ids of the user's tokens in it."""

import dataclasses
import os
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

from keras_tok.arguments import check_rate
from keras_tok.spec import TokenizerSpec, Vocabulary

MAX_TOKEN_COUNT = 2**24
COVERAGE_ADVICE = ", or exclude rare characters with `character_coverage=0.9995`"

_MIN_COVERAGE = 0.98  # sentencepiece accepts no less.
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def check_coverage(coverage: float) -> float:
    if check_rate("character_coverage", coverage) < _MIN_COVERAGE:
        raise ValueError(f"Received character_coverage={coverage}. Expected {_MIN_COVERAGE} to 1.")
    return float(coverage)


def check_has_text(texts: Collection) -> None:
    if not texts:
        raise ValueError(
            "The training data has no text. Expected at least one word. A generator or an open "
            "file can be read only once, so create a new one for each call."
        )


def check_minimum_size(vocabulary_size: int, minimum: int, advice: str = "") -> None:
    if vocabulary_size < minimum:
        raise ValueError(
            f"Received vocabulary_size={vocabulary_size}, but the special tokens and the alphabet "
            f"alone take {minimum}. Pass at least that{advice}."
        )


def get_user_tokens(initial_spec: TokenizerSpec) -> tuple[str, ...]:
    return initial_spec.vocabulary.tokens[initial_spec.model.token_count :]


def build_vocabulary(
    initial_spec: TokenizerSpec, tokens: Iterable[str], vocabulary_size: int
) -> tuple[Vocabulary, int]:
    """Returns a vocabulary of `tokens` and then the user's, and the model's token count."""
    user_tokens = get_user_tokens(initial_spec)
    model_tokens = tuple(token for token in dict.fromkeys(tokens) if token not in user_tokens)
    vocabulary = dataclasses.replace(initial_spec.vocabulary, tokens=model_tokens + user_tokens)
    if len(vocabulary.tokens) < vocabulary_size:
        warn_at_caller(
            f"The text gave a vocabulary of {len(vocabulary.tokens):,} tokens, smaller than the "
            f"requested vocabulary_size={vocabulary_size:,}. Train on more text to fill it."
        )
    return vocabulary, len(model_tokens)


def warn_at_caller(message: str) -> None:
    """Issues a warning for the line that called into keras_tok."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))
