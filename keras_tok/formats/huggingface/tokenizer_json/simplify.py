"""Rewrites common tokenizer.json pipelines to equivalent specs that run faster.

`ByteLevel` and `Metaspace` rewrite every word. If no other stage reads the result, the model can
take bytes or spaces unchanged, and `WhitespaceOptions` adds the prefix. The output is identical.
"""

import dataclasses

from keras_tok.spec import (
    BPE,
    SPACE_SYMBOL,
    TokenizerSpec,
    Unigram,
    WhitespaceOptions,
    split_patterns,
)
from keras_tok.spec.decoders import (
    ByteLevelDecoder,
    DropPrefixSpace,
    MetaspaceDecoder,
    StripDecoder,
)
from keras_tok.spec.normalizers import SPACES_TO_SYMBOLS, Lowercase, Prepend, UnicodeNormalization
from keras_tok.spec.pre_tokenizers import (
    WHITESPACE_SPLIT,
    ByteLevel,
    Metaspace,
    SplitBeforeSpaces,
    SplitByPattern,
)

_FIRST_CHARACTER_PRESERVING = (UnicodeNormalization, Lowercase, Prepend)


def simplify_spec(spec: TokenizerSpec) -> TokenizerSpec:
    model = spec.model
    is_plain_bpe = isinstance(model, BPE) and not (
        model.continuing_subword_prefix or model.end_of_word_suffix
    )
    if is_plain_bpe:
        spec = _fold_byte_level(spec)
    if is_plain_bpe or isinstance(model, Unigram):
        spec = _fold_metaspace(spec)
    if _has_default_decoders(spec):
        return dataclasses.replace(spec, file_decoders=None)
    return spec


def _fold_byte_level(spec: TokenizerSpec) -> TokenizerSpec:
    match spec.pre_tokenizers, spec.model:
        case (*preceding_steps, ByteLevel(prefix, use_regex)), BPE(
            byte_fallback=False
        ) as model if not (
            (prefix and preceding_steps)
            or any(isinstance(step, ByteLevel | Metaspace) for step in preceding_steps)
        ):
            return dataclasses.replace(
                spec,
                model=dataclasses.replace(model, byte_level=True),
                whitespace=WhitespaceOptions(prefix_text=prefix, prefix_parts=prefix),
                pre_tokenizers=(
                    *preceding_steps,
                    *([split_patterns.parse_split_pattern("gpt2")] if use_regex else []),
                ),
            )
    return spec


def _fold_metaspace(spec: TokenizerSpec) -> TokenizerSpec:
    normalizers, steps = spec.normalizers, spec.pre_tokenizers
    escapes_spaces = normalizers[-1:] == (SPACES_TO_SYMBOLS,)
    match steps:
        case () | (SplitByPattern(" ", invert=False),) if escapes_spaces and not spec.byte_level:
            whitespace, splits = WhitespaceOptions(escape_whitespace=True), False
        case (Metaspace(replacement, scheme, splits),) if replacement == SPACE_SYMBOL:
            keeps_first = all(
                isinstance(step, _FIRST_CHARACTER_PRESERVING) or step == SPACES_TO_SYMBOLS
                for step in normalizers
            )
            whitespace = WhitespaceOptions(
                escape_whitespace=True,
                prefix_text=scheme != "never",
                prefix_parts=scheme == "always",
                needs_first_character=scheme == "first" and not keeps_first,
            )
        case _ if steps == (WHITESPACE_SPLIT, Metaspace(SPACE_SYMBOL)):
            whitespace, splits = WhitespaceOptions(True, "whitespace", True, True), True
        case _:
            return spec
    matches_normalized = any(token.normalized for token in spec.vocabulary.added)
    if escapes_spaces and not (matches_normalized or whitespace.collapse_whitespace):
        normalizers = normalizers[:-1]  # Later stages treat a space and ▁ as equal.
    return dataclasses.replace(
        spec,
        normalizers=normalizers,
        whitespace=whitespace,
        pre_tokenizers=(SplitBeforeSpaces(),) if splits else (),
    )


def _has_default_decoders(spec: TokenizerSpec) -> bool:
    """Returns whether the file's decoders are equivalent to the spec's default decoders."""
    file_decoders = spec.file_decoders or ()
    default_decoders = dataclasses.replace(spec, file_decoders=None).decoders
    if file_decoders == (MetaspaceDecoder(SPACE_SYMBOL, spec.adds_prefix_space),):
        # This decoder removes every ▁ from the first token, not only the prefix.
        has_inner_symbols = any(SPACE_SYMBOL in token[1:] for token in spec.vocabulary.tokens)
        return spec.whitespace.escape_whitespace and not (
            has_inner_symbols or spec.model.byte_fallback
        )
    if file_decoders == (ByteLevelDecoder(),):
        return spec.byte_level
    strip = StripDecoder(" ", start=1)
    return file_decoders == tuple(
        strip if step == DropPrefixSpace() else step for step in default_decoders
    )
