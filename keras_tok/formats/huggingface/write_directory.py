"""Writes a spec as a directory that transformers, `tokenizers` and `from_pretrained` can read.

A tokenizer.json produces the same ids as its spec, but cannot express all of it, such as which
tokens the user added. So the spec is also stored, in keras_tok.json, and is used as long as its
digest matches the other files.

Several files cannot be replaced atomically. So keras_tok.json is written first with the flag
"unfinished", and while that flag is set the other files are ignored.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_tok.formats import format_1, saved_spec
from keras_tok.formats.files import PathLike, lock_directory, read_json_object, report_file_errors
from keras_tok.formats.huggingface.directory import (
    EXTRA_TOKEN_KEYS,
    FileResolver,
    find_in_directory,
    find_template_files,
    read_config,
    read_settings,
)
from keras_tok.formats.huggingface.read_directory import read_directory
from keras_tok.formats.huggingface.special_tokens import KEYS_BY_TOKEN_TYPE, get_token_content
from keras_tok.formats.huggingface.tokenizer_json.components import Json, list_components
from keras_tok.formats.huggingface.tokenizer_json.write_json import write_tokenizer_json
from keras_tok.spec import Settings, TokenizerSpec

_SPEC_FILE, _CONFIG_FILE = "keras_tok.json", "tokenizer_config.json"


def write_directory(spec: TokenizerSpec, directory: PathLike) -> None:
    directory, tokenizer_json = Path(directory), write_tokenizer_json(spec)
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"Received {str(directory)!r}, a file. Expected a directory.")
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with lock_directory(directory, is_exclusive=True):
            _replace_files(directory, _list_files(spec, tokenizer_json, directory))
    except BaseException:
        for path in new_directories:
            with contextlib.suppress(OSError):  # A non-empty directory is kept.
                path.rmdir()
        raise


def _list_files(
    spec: TokenizerSpec, tokenizer_json: Json, directory: Path
) -> list[tuple[str, str | None]]:
    """Returns each file's name and text, in write order. A text of None deletes the file."""
    resolve_file = functools.partial(find_in_directory, directory)
    if _has_same_vocabulary(resolve_file, spec):
        spec = _inherit_settings(spec, resolve_file)
    config, templates = _build_config(spec, tokenizer_json), spec.settings.chat_templates
    stored = {
        "format_version": saved_spec.FORMAT_VERSION,
        "digest": _compute_digest(tokenizer_json, config, saved_spec.FORMAT_VERSION),
        saved_spec.SPEC_KEY: saved_spec.serialize_spec(spec),
    }
    files: list[tuple[str, str | None]] = [
        (_SPEC_FILE, _format_json(stored | {"unfinished": True})),
        ("tokenizer.json", _format_json(tokenizer_json)),
        (_CONFIG_FILE, _format_json(config)),
    ]
    if existing_files := find_template_files(resolve_file):  # They would override the config.
        for name in {**existing_files, **templates}:
            is_default = name == "default"
            path = (
                "chat_template.jinja"
                if is_default
                else f"additional_chat_templates/{Path(name).name}.jinja"
            )
            files.append((path, templates.get(name)))
    return [*files, (_SPEC_FILE, _format_json(stored))]


def _has_same_vocabulary(resolve_file: FileResolver, spec: TokenizerSpec) -> bool:
    """Returns whether the directory has the vocabulary of `spec`, ignoring appended tokens."""
    if not (resolve_file(_CONFIG_FILE) or find_template_files(resolve_file)):
        return False
    try:
        with warnings.catch_warnings(action="ignore"), report_file_errors("the directory"):
            existing_spec, _ = read_stored_spec(resolve_file) or read_directory(resolve_file, "")
    except ValueError:
        return False
    token_count = min(
        len(existing_spec.vocabulary.tokens),
        len(spec.vocabulary.tokens),
        existing_spec.model.token_count,
    )
    return existing_spec.vocabulary.tokens[:token_count] == spec.vocabulary.tokens[:token_count]


def read_stored_spec(resolve_file: FileResolver) -> tuple[TokenizerSpec, Path] | None:
    """Returns the spec in keras_tok.json and its path, or None if it is absent or stale."""
    path = resolve_file(_SPEC_FILE)
    if not path:
        return None
    with report_file_errors(path):
        stored = read_json_object(path)
        version = stored["format_version"]
        saved_spec.check_version(version)
        if stored.get("unfinished"):
            return saved_spec.deserialize_spec(stored[saved_spec.SPEC_KEY], version), path
        config, tokenizer_path = (
            read_config(resolve_file, _CONFIG_FILE),
            resolve_file("tokenizer.json"),
        )
        if not tokenizer_path or stored["digest"] != _compute_digest(
            read_json_object(tokenizer_path), config, version
        ):
            return None
        spec = saved_spec.deserialize_spec(stored[saved_spec.SPEC_KEY], version)
    if version == 1:
        return spec, path
    return dataclasses.replace(
        spec, settings=read_settings(resolve_file, config, spec.settings)
    ), path


def _inherit_settings(spec: TokenizerSpec, resolve_file: FileResolver) -> TokenizerSpec:
    """Adds the directory's settings that `spec` lacks, except those that can change ids."""
    existing_settings = read_settings(
        resolve_file, read_config(resolve_file, _CONFIG_FILE), Settings()
    )
    inherited_config = {
        key: value for key, value in existing_settings.config.items() if not _can_change_ids(key)
    }
    settings = dataclasses.replace(
        spec.settings,
        config={**inherited_config, **spec.settings.config},
        chat_templates={**existing_settings.chat_templates, **spec.settings.chat_templates},
    )
    return dataclasses.replace(spec, settings=settings)


def _build_config(spec: TokenizerSpec, tokenizer_json: Json) -> dict[str, Any]:
    settings, templates = spec.settings, spec.settings.chat_templates
    segment_inputs = ["token_type_ids"] if settings.has_segments else []
    config = {
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", *segment_inputs, "attention_mask"],
        **{
            key: _get_token_contents(value) if _can_change_ids(key) else value
            for key, value in settings.config.items()
        },
        **{
            keys[0]: spec.vocabulary.get_special_token(token_type)
            for token_type, keys in KEYS_BY_TOKEN_TYPE.items()
        },
        "tokenizer_class": "PreTrainedTokenizerFast",  # It loads tokenizer.json unchanged.
        # With this entry, transformers ignores the token files of a previous tokenizer.
        "added_tokens_decoder": {
            str(token["id"]): {key: value for key, value in token.items() if key != "id"}
            for token in tokenizer_json["added_tokens"]
        },
    }
    for step in list_components(tokenizer_json["pre_tokenizer"], "pretokenizers"):
        if step["type"] == "ByteLevel":  # transformers 4, and some classes of 5, set it from here.
            config["add_prefix_space"] = step["add_prefix_space"]
    if templates:
        named_templates = [{"name": name, "template": text} for name, text in templates.items()]
        config["chat_template"] = (
            templates["default"] if [*templates] == ["default"] else named_templates
        )
    return config


def _get_token_contents(tokens: Any) -> Any:
    return (
        list(map(get_token_content, tokens))
        if isinstance(tokens, list)
        else get_token_content(tokens)
    )


def _can_change_ids(key: str) -> bool:
    return key.endswith("_token") or key in (
        *EXTRA_TOKEN_KEYS,
        "added_tokens_decoder",
        "tokenizer_class",
    )


def _compute_digest(tokenizer_json: Json, config: Json, version: int) -> str:
    """Hashes the parsed values, since Git or an editor may change the whitespace of a file."""
    entries: Any = {key: value for key, value in config.items() if _can_change_ids(key)}
    if version == 1:
        entries = format_1.select_digest_entries(dict(config))
    return hashlib.sha256(
        json.dumps([tokenizer_json, entries], sort_keys=True).encode()
    ).hexdigest()


def _format_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def _replace_files(directory: Path, files: Sequence[tuple[str, str | None]]) -> None:
    """Writes the files to a temporary directory, then moves them into `directory`.

    If an exception occurs after the first move, the remaining moves are still completed.
    """
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=directory) as temporary_directory:
        moves = []
        for index, (name, text) in enumerate(files):
            temporary_path = Path(temporary_directory, str(index))
            moves.append(
                (directory / name, temporary_path)
                if text is None
                else (temporary_path, directory / name)
            )
            if text is not None:
                temporary_path.write_text(text, encoding="utf-8", newline="")
        try:
            _move_files(moves)
        except BaseException:
            if not moves[0][0].exists():
                _move_files(moves)
            raise


def _move_files(moves: Sequence[tuple[Path, Path]]) -> None:
    for source, target in moves:
        if source.exists():
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
