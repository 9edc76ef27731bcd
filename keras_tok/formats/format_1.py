"""Loads layers that were saved with format version 1.

Such a file stores a shared tokenizer once. Every other layer that uses it stores a handle, which is
a digest of the tokenizer's config. A user's class may deserialize its sublayers in any order, so a
handle that precedes its tokenizer is looked up in the file that Keras is loading. Keras has no API
that returns that file, so this module, and no other, inspects the call stack.
"""

import hashlib
import inspect
import json
import weakref
from collections.abc import Iterator
from typing import Any

import keras

from keras_tok.spec.split_patterns import PATTERNS_BY_NAME

_tokenizers_by_handle: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
_SPECIAL_TOKEN_KEYS = [
    f"{token_type}_token" for token_type in ("cls", "bos", "sep", "eos", "pad", "mask", "unk")
]
_PRE_TOKENIZERS_BY_NAME = {
    **{
        name: {"kind": "SplitAtClass", "characters": characters, "behavior": behavior}
        for name, characters, behavior in (
            ("whitespace", "whitespace", "Removed"),
            ("punctuation", "punctuation", "Isolated"),
            ("cjk", "cjk", "Isolated"),
            ("each_digit", "digit", "Isolated"),
            ("digits", "digit", "Contiguous"),
        )
    },
    **{
        name: {"kind": "SplitByPattern", "pattern": patterns[0]}
        for name, patterns in PATTERNS_BY_NAME.items()
    },
    "before_spaces": {"kind": "SplitBeforeSpaces"},
}


def upgrade_spec(stored: dict[str, Any]) -> dict[str, Any]:
    """Converts a stored spec from format 1, where pre-tokenizers are names, to format 2."""
    pre_tokenizer_names, normalizers = (
        list(stored["splitters"]),
        list(map(_upgrade_normalizer, stored["normalizers"])),
    )
    bert_normalizers = [step for step in normalizers if step["kind"] == "BertNormalizer"]
    if bert_normalizers and pre_tokenizer_names[:1] == ["cjk"]:
        bert_normalizers[0]["handle_chinese_chars"], pre_tokenizer_names = (
            True,
            pre_tokenizer_names[1:],
        )
    return stored | {
        "model": stored["model"] | {"kind": stored["model_kind"].replace("Merges", "BPE")},
        "normalizers": normalizers,
        "pre_tokenizers": [_PRE_TOKENIZERS_BY_NAME[name] for name in pre_tokenizer_names],
        "file_decoders": None,
        "settings": {},
    }


def _upgrade_normalizer(stored: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in stored.items() if name != "type"}
    match stored:
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as form}:
            return {"kind": "UnicodeNormalization", "form": form}
        case {"type": "BertNormalizer"}:
            fields["handle_chinese_chars"] = False
        case {"type": "Precompiled", "precompiled_charsmap": charsmap}:
            fields = {"charsmap": charsmap, "protected": stored.get("protected", [])}
        case {"type": "Replace", "pattern": pattern, "content": content}:
            text = pattern.get("String") or pattern["Regex"]
            fields = {"pattern": text, "content": content, "is_regex": "Regex" in pattern}
        case {"type": "Prepend", "prepend": prefix}:
            fields = {"prefix": prefix, "to_rows": stored.get("to_rows", True)}
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            fields = {"left": left, "right": right}
        case _:
            fields = {}
    return {"kind": stored["type"], **fields}


def select_digest_entries(config: dict[str, Any]) -> list[Any]:
    """Returns the entries of tokenizer_config.json that a format 1 directory's digest covers."""
    return [config.get(key) for key in _SPECIAL_TOKEN_KEYS]


def register_tokenizer(tokenizer: Any, config: dict[str, Any]) -> None:
    """Registers `tokenizer` under its handle, for the layers that are deserialized after it."""
    _tokenizers_by_handle[_compute_handle(config)] = tokenizer


def find_tokenizer(handle: Any) -> Any:
    tokenizer = _tokenizers_by_handle.get(handle) if isinstance(handle, str) else None
    if tokenizer is not None:
        return tokenizer
    for serialized in _find_serialized_tokenizers(json.loads(_find_model_json())):
        if _compute_handle(serialized["config"]) == handle:
            return keras.saving.deserialize_keras_object(serialized)
    raise ValueError(
        "This layer shares its tokenizer with another layer of its model, which stores the "
        "vocabulary and is missing or was edited. Load the whole model as it was saved."
    )


def restore_prompt_padding(layer: Any) -> None:
    """Applies format 1's padding of causal prompts: on the left, with `tokenizer.padding_id`."""
    layer.prompt_padding_side, layer.prompt_padding_id = "left", layer.tokenizer.padding_id


def _compute_handle(config: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()


def _find_serialized_tokenizers(value: Any) -> Iterator[dict[str, Any]]:
    """Yields the class and config of each fully serialized tokenizer, at any depth of `value`."""
    if isinstance(value, list):
        for item in value:
            yield from _find_serialized_tokenizers(item)
    elif isinstance(value, dict):
        config = value.get("config")
        if "class_name" in value and isinstance(config, dict) and "recipe" in config:
            yield value
        yield from _find_serialized_tokenizers(list(value.values()))


def _find_model_json() -> str | bytes:
    """Returns the JSON text that is the first argument of a Keras function on the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_argcount and str(frame.f_globals.get("__name__")).startswith("keras."):
            argument = frame.f_locals.get(frame.f_code.co_varnames[0])
            if isinstance(argument, str | bytes) and argument[:1] in ("{", b"{"):
                return argument
        frame = frame.f_back
    return "{}"
