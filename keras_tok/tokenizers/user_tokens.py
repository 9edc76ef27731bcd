"""Applies a user's added tokens and language codes to a spec."""

import dataclasses
import reprlib
from collections.abc import Iterable, Mapping

from keras_tok.spec import (
    BPE,
    DEFAULT_TOKENS_BY_TYPE,
    SPACE_SYMBOL,
    AddedToken,
    SequenceTemplate,
    TemplateItem,
    TokenizerSpec,
    WordPiece,
    byte_alphabet,
)


def add_user_tokens(
    spec: TokenizerSpec,
    tokens: Iterable[str] | Mapping[str, int],
    *,
    special: bool | None,
    single_word: bool = False,
    special_tokens_map: Mapping[str, str | None] | None = None,
) -> TokenizerSpec:
    """Returns `spec` with `tokens`, and with those of `special_tokens_map`."""
    by_type = {
        token_type: token
        for token_type, token in (special_tokens_map or {}).items()
        if token is not None
    }
    if isinstance(tokens, str | bytes):
        raise TypeError(f"Expected a list of tokens, but received {tokens!r}. Pass [{tokens!r}].")
    contents = [*tokens, *by_type.values()]
    if not contents:
        return spec
    for content in contents:
        _check_token(spec, content, special, single_word)
    special = special is not False

    vocabulary, aliases = spec.vocabulary, {}
    if isinstance(tokens, Mapping):
        # Several tokens may share an id, as in o200k_harmony. The first is the one written back.
        first_contents = {token_id: content for content, token_id in reversed(list(tokens.items()))}
        vocabulary = vocabulary.with_ids({content: i for i, content in first_contents.items()})
        aliases = {
            content: first_contents[i]
            for content, i in tokens.items()
            if first_contents[i] != content
        }
    if special:  # A model's files may declare that it has no token of a type.
        for token_type, defaults in DEFAULT_TOKENS_BY_TYPE.items():
            if vocabulary.get_special_token(token_type) is None and (
                matches := [t for t in defaults if t in contents]
            ):
                by_type.setdefault(token_type, matches[0])
    # In an uncased model, an ordinary token is matched in any case, as the model's own are.
    normalized = spec.lowers_case and not special
    vocabulary = vocabulary.with_added(
        AddedToken(
            content,
            special,
            lstrip=content == by_type.get("mask"),
            single_word=single_word,
            normalized=normalized,
            vocabulary_entry=aliases.get(content)
            if special
            else _find_byte_level_entry(spec, content),
        )
        for content in contents
    ).with_special_tokens_map(by_type)
    template = spec.file_template and spec.file_template.with_special_tokens(
        spec.vocabulary, vocabulary
    )
    return dataclasses.replace(spec, vocabulary=vocabulary, file_template=template)


def _check_token(
    spec: TokenizerSpec, content: object, special: bool | None, single_word: bool
) -> None:
    if not isinstance(content, str) or not content:
        raise ValueError(
            f"Received the token {reprlib.repr(content)}. Expected a non-empty string."
        )
    if special is None and content[0] + content[-1] not in ("<>", "[]"):
        raise ValueError(
            f"Is {content!r} a word or a control token? Pass `special=False` for a word, which is "
            "matched in any text, or `special=True` for a control token, which text does not "
            "produce."
        )
    existing = spec.vocabulary.added_by_content.get(content)
    if special is False and not existing and (notation := _find_subword_notation(spec, content)):
        raise ValueError(
            f"Received the token {content!r}, which has {notation}. An added token is matched "
            "literally in text, so it would never encode that subword. Pass the text itself, or "
            "learn subwords with `extend_vocabulary`."
        )
    if existing and (
        (existing.special and special is False) or (single_word and not existing.single_word)
    ):
        raise ValueError(
            f"The tokenizer has the added token {content!r} already, with other settings, which "
            "cannot be changed. Leave it out."
        )


def _find_subword_notation(spec: TokenizerSpec, content: str) -> str | None:
    """Describes what shows that `content` is an entry of a vocabulary, as opposed to text."""
    prefix, suffix = "", ""
    if isinstance(spec.model, WordPiece):
        prefix = spec.model.suffix_indicator
    elif isinstance(spec.model, BPE):
        prefix, suffix = spec.model.continuing_subword_prefix, spec.model.end_of_word_suffix
    if prefix and content.startswith(prefix) and content[len(prefix) :][:1].isalnum():
        return f"the continuation prefix {prefix!r}"
    if suffix and content.endswith(suffix) and content != suffix:
        return f"the end-of-word suffix {suffix!r}"
    if spec.whitespace.escape_whitespace and content.startswith(SPACE_SYMBOL):
        return f"{SPACE_SYMBOL!r} for a space"
    if spec.reads_bytes and len(content) > 1 and not content.isascii():
        # Real words, such as "café" or "čaj", decode to invalid UTF-8 or to control characters.
        text = byte_alphabet.decode_tokens([content])[0].decode(errors="surrogateescape")
        if text and text.replace("\n", " ").isprintable():
            return f"the byte-level characters for {text!r}"
    return None


def _find_byte_level_entry(spec: TokenizerSpec, content: str) -> str | None:
    """In a byte-level vocabulary "é" is the token for one byte, and the letter is "Ã©"."""
    if not spec.reads_bytes or content in spec.vocabulary.added_by_content:
        return None
    entry = byte_alphabet.encode_bytes(content.encode(errors="replace"))
    return entry if content in spec.vocabulary.ids and entry != content else None


def set_languages(spec: TokenizerSpec, source: str | None, target: str | None) -> TokenizerSpec:
    """Returns `spec` with the language codes `source` and `target` in its template."""
    ids, template = spec.vocabulary.ids, spec.template
    current = spec.settings.config.get("src_lang")
    current_id = ids.get(spec.find_language_token(current) or "")
    if current_id is None or all(item.token_id != current_id for item in template.single):
        raise ValueError(
            f"Received src_lang={source!r} and tgt_lang={target!r}, but this model has no language "
            "codes. Leave both out."
        )
    codes = {key: code for key, code in (("src_lang", source), ("tgt_lang", target)) if code}
    for key, code in codes.items():
        if not spec.find_language_token(code):
            raise ValueError(f"Received {key}={code!r}. Expected a code such as {current!r}.")

    def replace_code(items: tuple[TemplateItem, ...], code: str | None) -> tuple[TemplateItem, ...]:
        code_id = ids[spec.find_language_token(code) or ""]
        return tuple(
            item._replace(token_id=code_id) if item.token_id == current_id else item
            for item in items
        )

    return dataclasses.replace(
        spec,
        file_template=SequenceTemplate(
            replace_code(template.single, source or current),
            replace_code(template.pair, source or current),
            replace_code(template.single, target) if target else template.target,
        ),
        settings=dataclasses.replace(spec.settings, config={**spec.settings.config, **codes}),
    )
