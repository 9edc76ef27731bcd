"""Validates a tokenizer spec from any source, so that no kernel receives values that abort it."""

import dataclasses
import math
import numbers
import reprlib
from typing import Any

import numpy as np

from keras_tok.arguments import check_choice, check_rate
from keras_tok.ops.normalizers.replace import build_replace_step
from keras_tok.ops.token_texts import split_decoders
from keras_tok.spec import (
    BPE,
    OFFSET_STYLES,
    Model,
    PieceLookup,
    Settings,
    TokenizerSpec,
    Unigram,
    WordPiece,
    byte_alphabet,
)
from keras_tok.spec.decoders import MetaspaceDecoder, StripDecoder
from keras_tok.spec.normalizers import Replace, UnicodeNormalization
from keras_tok.spec.pre_tokenizers import (
    BEHAVIORS,
    CHARACTER_CLASSES,
    PREPEND_SCHEMES,
    Metaspace,
    SplitAtClass,
    SplitByPattern,
)

_MAX_SCORE = 1e30


def check_spec(spec: TokenizerSpec) -> None:
    vocabulary, model = spec.vocabulary, spec.model
    stages = (*spec.normalizers, *spec.pre_tokenizers, *spec.decoders)
    for value in (model, spec.whitespace, spec.settings, *stages, *vocabulary.added):
        for field in dataclasses.fields(value):
            if field.type in (bool, int, str):
                _check_type(field.name, getattr(value, field.name), field.type)
    for stage in stages:
        _check_stage(stage)
    split_decoders(spec.decoders)
    _check_settings(spec.settings)
    if model.sampling_alpha is not None:
        check_sampling_alpha(model, model.sampling_alpha)
    check_choice("offset_style", spec.offset_style, OFFSET_STYLES)
    check_choice(
        "collapse_whitespace", spec.whitespace.collapse_whitespace, ("spaces", "whitespace", None)
    )

    if not any(vocabulary.tokens[: model.token_count]):
        raise ValueError("The vocabulary is empty. Expected at least one token.")
    if set(map(type, vocabulary.tokens)) != {str}:
        for token in vocabulary.tokens:
            _check_type("a token", token, str)
    _check_is_unicode("".join(vocabulary.tokens))
    special_tokens = [
        token for token in vocabulary.special_tokens_map.values() if token is not None
    ]
    for token in (*special_tokens, *(token.entry for token in vocabulary.added)):
        if token not in vocabulary.ids:
            raise ValueError(f"The special or added token {token!r} is not in the vocabulary.")
    check_ids("model's token count", [model.token_count], len(vocabulary.tokens) + 1)

    template = spec.template
    for items, text_indices in ((template.single, [0]), (template.pair, [0, 1])):
        if sorted(item.text_index for item in items if item.text_index is not None) != text_indices:
            raise ValueError("A template must contain each of its texts exactly once.")
    items = template.single + template.pair + template.target
    check_ids("segment id", [item.segment_id for item in items], 2**31)
    check_ids(
        "template id",
        [item.token_id for item in items if item.text_index is None],
        len(vocabulary.tokens),
    )
    if model.unknown_id is not None or not isinstance(model, BPE):
        check_ids("unknown id", [model.unknown_id], model.token_count)

    if isinstance(model, WordPiece):
        _check_word_piece(model)
    elif isinstance(model, Unigram) or model.scores:
        _check_scores(model.scores)
    if isinstance(model, PieceLookup):
        _check_piece_lookup(model)
    if isinstance(model, BPE):
        check_ids("id in a merge", [*model.merges, *model.user_defined_ids], model.token_count)
    if spec.byte_level:
        _check_byte_tokens_are_not_special(spec)


def _check_settings(settings: Settings) -> None:
    for name in ("config", "chat_templates"):
        _check_type(name, getattr(settings, name), dict)
    for template in settings.chat_templates.values():
        _check_type("a chat template", template, str)
    for token_id in settings.stop_token_ids:
        _check_type("a stop id", token_id, int)
    check_choice("padding_side", settings.padding_side, ("right", "left"))
    check_choice("truncation_side", settings.truncation_side, ("right", "left"))


def check_sampling_alpha(model: Model, alpha: Any) -> float:
    """Returns `alpha` as a float, if `model` can sample with it."""
    if not isinstance(model, BPE | Unigram | PieceLookup):
        raise ValueError(
            f"Received sampling_alpha={alpha!r}, but a {type(model).__name__} model has only one "
            "segmentation of a word. Leave it out, or use a byte-pair or SentencePiece tokenizer."
        )
    if isinstance(model, BPE) or (isinstance(model, PieceLookup) and model.is_bpe):
        return check_rate("sampling_alpha (the dropout rate)", alpha)
    is_number = isinstance(alpha, numbers.Real) and not isinstance(alpha, bool)
    if not (is_number and 0 <= float(alpha) < math.inf):
        raise ValueError(
            f"Received sampling_alpha={alpha!r}. Expected a non-negative number, such as 0.1."
        )
    return float(alpha)


def _check_stage(stage: object) -> None:
    for value in vars(stage).values():
        for text in value if isinstance(value, tuple) else [value]:
            if isinstance(text, str):
                _check_is_unicode(text)
    match stage:
        case UnicodeNormalization(form):
            check_choice("form", form, ("NFC", "NFD", "NFKC", "NFKD"))
        case Replace():
            build_replace_step(stage)
        case SplitAtClass(characters, behavior):
            check_choice("characters", characters, CHARACTER_CLASSES)
            check_choice("behavior", behavior, BEHAVIORS)
        case SplitByPattern(_, behavior):
            check_choice("behavior", behavior, BEHAVIORS)
        case Metaspace(character) | MetaspaceDecoder(character) | StripDecoder(character) if (
            len(character) != 1 or character == "\0"
        ):
            raise ValueError(f"{type(stage).__name__!r} has {character!r}. Expected one character.")
        case Metaspace(_, scheme):
            check_choice("prepend_scheme", scheme, PREPEND_SCHEMES)
        case StripDecoder(_, start, stop):
            check_ids("count of a 'Strip' decoder", [start, stop], 1000)


def _check_type(name: str, value: Any, expected_type: Any) -> None:
    if not isinstance(value, expected_type):
        raise ValueError(
            f"Expected {name} to be {expected_type.__name__}, not {reprlib.repr(value)}."
        )


def _check_is_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"A token or a rule contains the lone surrogate {text[error.start]!r}. "
            "Expected valid Unicode."
        ) from error


def check_ids(name: str, ids: list[Any], limit: int) -> None:
    for value in ids:
        if type(value) is not int or not 0 <= value < limit:
            raise ValueError(f"The {name} is {value!r}. Expected an integer from 0 to {limit - 1}.")


def _check_word_piece(model: WordPiece) -> None:
    limit, suffix_indicator = model.max_word_characters, model.suffix_indicator
    if not 0 < limit < 2**28:
        raise ValueError(f"Received max_word_characters={limit}. Expected 1 to {2**28 - 1}.")
    _check_is_unicode(suffix_indicator)
    if "\0" in suffix_indicator:
        raise ValueError(
            f"Received suffix_indicator={suffix_indicator!r}. Expected a string without NUL, "
            "like '##'."
        )


def _check_scores(scores: tuple[float | None, ...]) -> None:
    defined_scores = [score for score in scores if score is not None]
    are_numbers = set(map(type, defined_scores)) <= {float, int}
    if not (
        defined_scores
        and are_numbers
        and (np.abs(np.array(defined_scores, np.float64)) < _MAX_SCORE).all()
    ):
        raise ValueError("Expected every token's score to be a finite number.")


def _check_piece_lookup(model: PieceLookup) -> None:
    _check_scores(model.piece_scores + model.target_scores)
    _check_is_unicode("".join(model.pieces + model.target_pieces))
    counts = len(model.pieces), len(model.target_pieces)
    if counts != (len(model.piece_scores), len(model.target_scores)):
        raise ValueError(
            f"The source and target have {counts} pieces. Expected one score for each piece."
        )


def _check_byte_tokens_are_not_special(spec: TokenizerSpec) -> None:
    for token, token_id in spec.vocabulary.special_ids.items():
        if (
            len(token) == 1
            and token in byte_alphabet.ALPHABET
            and token_id < spec.model.token_count
        ):
            raise ValueError(
                f"The special token {token!r} is also the only token for a byte, so ordinary text "
                "requires it. Choose a different token."
            )
