"""Merges the added and special tokens of a directory, which up to four of its files define."""

from collections.abc import Sequence
from typing import Any

from keras_tok.formats.huggingface.classes import TokenizerClass
from keras_tok.formats.huggingface.directory import TOKEN_KEYS, FileResolver, read_config
from keras_tok.formats.huggingface.tokenizer_json.components import Json
from keras_tok.formats.huggingface.tokenizer_json.fields import check_fields
from keras_tok.formats.huggingface.tokenizer_json.read_json import ADDED_TOKEN_FLAGS

# The config keys for each special token type. The first key with a value is used.
KEYS_BY_TOKEN_TYPE = {
    "start": ("bos_token", "cls_token"),
    "end": ("eos_token", "sep_token"),
    "pad": ("pad_token",),
    "mask": ("mask_token",),
    "unknown": ("unk_token",),
    "cls": ("cls_token",),
    "sep": ("sep_token",),
}


def merge_configs(resolve_file: FileResolver, config: Json) -> dict[str, Any]:
    """Merges tokenizer_config.json with special_tokens_map.json, where transformers reads that.

    In the result, "extra_special_tokens" override the tokens of a class, and
    "additional_special_tokens" are overridden by a proto's control pieces.
    """
    merged = dict(config)
    if isinstance(merged.get("extra_special_tokens"), dict):
        merged = merged.pop("extra_special_tokens") | merged
    if "additional_special_tokens" in merged and not merged.get("extra_special_tokens"):
        merged["extra_special_tokens"] = merged.pop("additional_special_tokens")
    if "added_tokens_decoder" in config:
        return merged
    for key, value in read_config(resolve_file, "special_tokens_map.json").items():
        if key == "extra_special_tokens" and isinstance(value, dict):
            merged |= value
        elif key == "extra_special_tokens":
            merged[key] = [*(merged.get(key) or ()), *(value or ())]
        else:
            merged[key] = value | {"special": True} if isinstance(value, dict) else value
    return merged


def list_added_tokens(
    resolve_file: FileResolver,
    config: Json,
    file_entries: Sequence[Json],
    tokenizer_class: TokenizerClass | None,
) -> Sequence[Json]:
    """Returns the "added_tokens" of a tokenizer.json, in the order that gives transformers' ids."""
    tokens_by_key: dict[str, Any] = {
        key: token
        for key in (*TOKEN_KEYS, *config)
        if _is_token_entry(key, token := config.get(key))
    }
    special_contents = set(map(get_token_content, tokens_by_key.values()))
    extra_tokens = config.get("extra_special_tokens", config.get("additional_special_tokens")) or ()
    if "added_tokens_decoder" in config:
        entries_by_id = {
            int(i): _build_entry(token)
            for i, token in (config["added_tokens_decoder"] or {}).items()
        }
    else:
        all_special_contents = special_contents.union(
            map(get_token_content, config.get("extra_special_tokens") or ())
        )
        ids = read_config(resolve_file, "added_tokens.json", {})
        entries_by_id = {
            i: _build_entry({"content": text, "special": text in all_special_contents})
            for text, i in ids.items()
        }
        entries_by_id |= {token["id"]: _build_entry(token) for token in file_entries}

    entries = [] if tokenizer_class else list(map(_build_entry, file_entries))
    file_entries_by_content = {entry["content"]: entry for entry in entries}
    for _, entry in sorted(entries_by_id.items()):
        if entry != file_entries_by_content.get(entry["content"]):
            entries.append(
                entry | {"special": entry["special"] or entry["content"] in special_contents}
            )
    existing_contents, seen = {entry["content"] for entry in entries}, []
    for key, token in (*tokens_by_key.items(), *(("", token) for token in extra_tokens)):
        # If a token is repeated with other flags, the later flags apply.
        if get_token_content(token) not in existing_contents and token not in seen:
            seen.append(token)
            if isinstance(token, str):
                flags = tokenizer_class.token_flags.get(key, {}) if tokenizer_class else {}
                token = {"content": token, "special": True, **flags}
            entries.append(_build_entry(token | {"special": True} if key else token))
    if tokenizer_class and tokenizer_class.resets_special_tokens:
        contents = [*special_contents, *map(get_token_content, extra_tokens)]
        entries += [_build_entry({"content": content, "special": True}) for content in contents]
    return entries


def read_special_tokens_map(config: Json) -> dict[str, str | None]:
    return {
        token_type: next(filter(None, (get_token_content(config.get(key)) for key in keys)), None)
        for token_type, keys in KEYS_BY_TOKEN_TYPE.items()
    }


def get_token_content(token: Any) -> Any:
    """Returns the text of a token, which a config stores as a string or as a dict with flags."""
    return token["content"] if isinstance(token, dict) else token


def _is_token_entry(key: str, value: Any) -> bool:
    has_text = isinstance(value, str) or (isinstance(value, dict) and "content" in value)
    return key.endswith("_token") and has_text and bool(get_token_content(value))


def _build_entry(token: Json) -> dict[str, Any]:
    """Returns `token` with a default for each missing flag."""
    defaults = {"normalized": not check_fields(token).get("special")}
    flags = {flag: token.get(flag, defaults.get(flag, False)) for flag in ADDED_TOKEN_FLAGS}
    return {"content": token["content"], **flags}
