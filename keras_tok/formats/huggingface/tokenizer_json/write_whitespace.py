"""Expresses a spec's whitespace options and added tokens as components of tokenizer.json.

`tokenizers` splits the text at each added token, then strips and prefixes every part. A token that
the user added must not have that effect. Where it would change the ids, normalizers handle the
whitespace, and the user's tokens get `normalized=True` so that they are matched afterwards.
"""

import dataclasses
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple, NoReturn

from keras_tok.ops.core.re2 import format_longest_match
from keras_tok.spec import SPACE_SYMBOL, AddedToken, TokenizerSpec, WhitespaceOptions
from keras_tok.spec.normalizers import SPACES_TO_SYMBOLS, Normalizer, Prepend, Replace, Strip
from keras_tok.spec.pre_tokenizers import (
    WHITESPACE_SPLIT,
    Metaspace,
    PreTokenizer,
    SplitBeforeSpaces,
    SplitByPattern,
)
from keras_tok.spec.split_patterns import parse_split_pattern


class WhitespaceStages(NamedTuple):
    added: Iterable[AddedToken]
    normalizers: list[Normalizer]
    pre_tokenizers: list[PreTokenizer]
    # Whether the ByteLevel pre-tokenizer adds the prefix space.
    byte_level_prefix: bool = False


def build_whitespace_stages(spec: TokenizerSpec) -> WhitespaceStages:
    added = spec.vocabulary.added
    has_user_tokens = not all(token.pretrained for token in added)
    for token in added:
        if token.vocabulary_entry:
            raise_inexpressible(
                f"distinguish the added token {token.content!r} from another with its id"
            )
    without_normalization = dataclasses.replace(
        spec, normalizers=(), whitespace=WhitespaceOptions()
    )
    if has_user_tokens and without_normalization.adds_prefix_space:
        raise_inexpressible("prefix a space to every word except those after user-added tokens")
    spec = _replace_prepend(spec, has_user_tokens)
    whitespace, normalizers = spec.whitespace, list(spec.normalizers)
    prefixes_all_parts = (
        whitespace.prefix_text and whitespace.prefix_parts and not whitespace.prefix_always
    )

    if prefixes_all_parts and not has_user_tokens and whitespace.collapse_whitespace != "spaces":
        if spec.byte_level and spec.pre_tokenizers == (parse_split_pattern("gpt2"),):
            return WhitespaceStages(added, normalizers, [], byte_level_prefix=True)
        whitespace_split = [WHITESPACE_SPLIT] if whitespace.collapse_whitespace else []
        return WhitespaceStages(
            added, normalizers, [*whitespace_split, *_build_metaspace(spec, "always")]
        )

    normalizes_spaces = bool(whitespace.collapse_whitespace or whitespace.prefix_parts)
    if normalizes_spaces or (has_user_tokens and any(isinstance(n, Strip) for n in normalizers)):
        # An `lstrip` token strips the spaces of the original text, not those that normalization
        # produces.
        if lstrip_contents := [
            token.content for token in added if token.lstrip and not token.pretrained
        ]:
            normalizers.insert(
                0, _build_regex_replace(rf"(?<!\s)\s+(?={format_longest_match(lstrip_contents)})")
            )
        added = tuple(_set_matching_flags(token, spec) for token in added)
    if normalizes_spaces:
        normalizers += _build_whitespace_normalizers(spec)
    return WhitespaceStages(added, normalizers, list(_build_prefix_pre_tokenizers(spec)))


def raise_inexpressible(capability: str) -> NoReturn:
    raise ValueError(
        f"Cannot write this tokenizer as a tokenizer.json with the same ids: `tokenizers` cannot "
        f"{capability}. Save it inside a Keras model, or with "
        "`keras.saving.serialize_keras_object`."
    )


def _replace_prepend(spec: TokenizerSpec, has_user_tokens: bool) -> TokenizerSpec:
    """Replaces a Prepend normalizer that cannot be written with equivalent whitespace options."""
    prepends = [step for step in spec.normalizers if isinstance(step, Prepend)]
    if not any(has_user_tokens or not step.to_rows for step in prepends):
        return spec
    *others, last = spec.normalizers
    is_plain = prepends == [last] and prepends[0].prefix == SPACE_SYMBOL
    if not is_plain or spec.whitespace != WhitespaceOptions(escape_whitespace=True):
        raise_inexpressible("apply this model's Prepend normalizer to only some parts of a text")
    whitespace = WhitespaceOptions(
        True, None, prepends[0].to_rows, prefix_parts=True, prefix_always=True
    )
    return dataclasses.replace(spec, normalizers=tuple(others), whitespace=whitespace)


def _build_regex_replace(pattern: str, content: str = "") -> Replace:
    return Replace(pattern, content, is_regex=True)


def _set_matching_flags(token: AddedToken, spec: TokenizerSpec) -> AddedToken:
    """Sets the flags so that a pretrained token matches before normalization, a user's after it."""
    content, normalized = token.content, not token.pretrained
    if token.normalized != normalized:
        changes_form = spec.normalizers and unicodedata.normalize("NFKC", content) != content
        changes_case = spec.lowers_case and content.lower() != content.upper()
        if changes_form or changes_case or SPACES_TO_SYMBOLS in spec.normalizers:
            raise_inexpressible(
                f"distinguish the added token {content!r} from other text that normalizes to it"
            )
    if normalized and content != " ".join(content.split()):
        raise_inexpressible(
            f"keep the spaces in the added token {content!r} while collapsing the adjacent ones"
        )
    return dataclasses.replace(
        token, normalized=normalized, lstrip=token.lstrip and token.pretrained
    )


def _build_whitespace_normalizers(spec: TokenizerSpec) -> Iterator[Normalizer]:
    whitespace = spec.whitespace
    if whitespace.collapse_whitespace == "whitespace":
        yield _build_regex_replace(r"[^\S ]", " ")
    if whitespace.prefix_parts:
        yield Prepend(" ")
    if whitespace.collapse_whitespace:
        yield _build_regex_replace("(?<= ) +")  # Keeps the first space, and therefore its offset.
        yield _build_regex_replace(
            rf"[ {SPACE_SYMBOL}]+\z" if whitespace.collapse_whitespace == "spaces" else r" \z"
        )
    if whitespace.collapse_whitespace == "whitespace":
        yield _build_regex_replace(f" (?={SPACE_SYMBOL})")

    if not whitespace.prefix_parts:
        yield _build_regex_replace(r"\A ")
        return
    user_tokens = [token for token in spec.vocabulary.added if not token.pretrained]
    if pieces := [token.content for token in user_tokens if token.is_piece]:
        # A piece gets the prefix in a text. Its own content is normalized too, and must not get it.
        yield _build_regex_replace(rf"\A (?={format_longest_match(pieces)}\z)")
    unprefixed = [token.content for token in user_tokens if not token.is_piece]
    if spec.lowers_case:
        unprefixed = [content.lower() for content in unprefixed]
    if not (whitespace.collapse_whitespace or whitespace.prefix_always):
        unprefixed += [" ", SPACE_SYMBOL] if whitespace.escape_whitespace else [" "]
    if unprefixed:
        yield _build_regex_replace(rf"\A (?={format_longest_match(unprefixed)})")


def _build_prefix_pre_tokenizers(spec: TokenizerSpec) -> Iterator[PreTokenizer]:
    """Yields pre-tokenizers that prefix the start of the text differently from the other parts."""
    whitespace = spec.whitespace
    if whitespace.prefix_text == whitespace.prefix_parts:
        yield from _build_metaspace(spec, "never")
        return
    if whitespace.prefix_text and whitespace.collapse_whitespace:
        raise_inexpressible("both strip the start of a text and prefix a space to the start only")
    if whitespace.prefix_text and not whitespace.prefix_always:
        yield from _build_metaspace(spec, "first")
        return
    if not (whitespace.collapse_whitespace or whitespace.prefix_always):
        raise_inexpressible("insert a space after added tokens but not before the text")
    # After every space is replaced by ▁, a literal space is always prepended, and marks the start
    # of the text.
    yield Metaspace(SPACE_SYMBOL, "never", split=False)
    yield Metaspace(" ", "first", split=False)
    if not whitespace.prefix_text:
        yield SplitByPattern(rf"\A {SPACE_SYMBOL}?", "Removed")
    yield from _build_metaspace(spec, "never")


def _build_metaspace(spec: TokenizerSpec, scheme: str) -> Iterator[PreTokenizer]:
    if spec.whitespace.escape_whitespace:
        yield Metaspace(SPACE_SYMBOL, scheme, SplitBeforeSpaces() in spec.pre_tokenizers)
    elif scheme != "never":
        yield Metaspace(" ", scheme, split=False)
