"""Reads a model directory as a spec that is equivalent to `AutoTokenizer` of transformers 5."""

import base64
import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_tok.formats.files import pause_garbage_collector, read_json_object, report_file_errors
from keras_tok.formats.huggingface import piece_lookup, vocabularies
from keras_tok.formats.huggingface.classes import CLASSES
from keras_tok.formats.huggingface.directory import (
    PIECE_LOOKUP_CLASSES,
    FileResolver,
    read_config,
    read_model_config,
    read_settings,
    resolve_class_name,
)
from keras_tok.formats.huggingface.special_tokens import (
    KEYS_BY_TOKEN_TYPE,
    get_token_content,
    list_added_tokens,
    merge_configs,
    read_special_tokens_map,
)
from keras_tok.formats.huggingface.tokenizer_json.components import (
    Json,
    Stages,
    list_components,
    read_normalizer,
    read_pre_tokenizer,
)
from keras_tok.formats.huggingface.tokenizer_json.read_json import (
    assemble_spec,
    check_is_tokenizer_json,
    read_tokenizer_json,
)
from keras_tok.formats.proto import parse_proto, read_proto_spec
from keras_tok.formats.vocabulary_files import (
    read_byte_pair_spec,
    read_vocabulary,
    read_word_piece_spec,
)
from keras_tok.spec import AddedToken, SequenceTemplate, Settings, TokenizerSpec, parse_template
from keras_tok.spec.normalizers import Normalizer, Precompiled
from keras_tok.spec.pre_tokenizers import ByteLevel, PreTokenizer

_MIN_VOCABULARY_FRACTION = 0.95


def read_directory(resolve_file: FileResolver, source: str) -> tuple[TokenizerSpec, Path]:
    """Returns the spec and the path of its vocabulary file. `source` is the directory's hub id."""
    config = read_config(resolve_file, "tokenizer_config.json")
    return read_with_configs(resolve_file, config, read_model_config(resolve_file), source)


def read_with_configs(
    resolve_file: FileResolver, tokenizer_config: Json, model_config: Json, source: str = ""
) -> tuple[TokenizerSpec, Path]:
    """Reads a directory, given the contents of its tokenizer_config.json and config.json."""
    for key in ("fix_mistral_regex", "fast_tokenizer_files"):
        if tokenizer_config.get(key):
            raise ValueError(f"Its tokenizer_config.json sets {key!r}, which is not supported.")
    config, tokenizer_json, path = (
        merge_configs(resolve_file, tokenizer_config),
        None,
        resolve_file("tokenizer.json"),
    )
    if path:
        tokenizer_json = _read_tokenizer_json(path)
        config = _merge_file_options(config, tokenizer_json)
    name = resolve_class_name(
        tokenizer_config, model_config, _is_byte_level(tokenizer_json), source
    )

    if name is None and not tokenizer_json:
        spec, path = _read_without_class(resolve_file, config)
    elif name in PIECE_LOOKUP_CLASSES:
        config = {
            **piece_lookup.DEFAULTS[name],
            **{k: v for k, v in config.items() if v is not None},
        }
        spec, path = piece_lookup.read_spec(resolve_file, name, config)
        spec = _apply_templates(spec, config, piece_lookup.build_templates(name, config))
    elif name:
        defaults = CLASSES[name].defaults
        config = {**defaults, **{k: v for k, v in config.items() if v or "_lang" not in k}}
        spec, path = _read_with_class(resolve_file, name, config, tokenizer_json)
    elif tokenizer_json and path:
        with report_file_errors(path):
            tokens = list_added_tokens(
                resolve_file, config, tokenizer_json.get("added_tokens", []), None
            )
            spec = read_tokenizer_json({**tokenizer_json, "added_tokens": tokens})
    else:
        # The proto's control pieces override them.
        config.pop("additional_special_tokens", None)
        spec, path = _read_proto_directory(resolve_file, config)
    if not tokenizer_json:
        _warn_if_truncated(path, len(spec.vocabulary.tokens), model_config.get("vocab_size"))
    if name is not None or tokenizer_config:
        spec = _apply_special_tokens_map(spec, read_special_tokens_map(config))
    return dataclasses.replace(
        spec, settings=_read_merged_settings(resolve_file, tokenizer_config, config)
    ), path


def read_tokenizer_file(path: Path, resolve_file: FileResolver) -> tuple[TokenizerSpec, Path]:
    """Reads a tokenizer.json as `tokenizers` does.

    The configs in its directory contribute only the special tokens map and the settings.
    """
    tokenizer_json = _read_tokenizer_json(path)
    with report_file_errors(path):
        spec = read_tokenizer_json(tokenizer_json)
    tokenizer_config = read_config(resolve_file, "tokenizer_config.json")
    config = _merge_file_options(merge_configs(resolve_file, tokenizer_config), tokenizer_json)
    special_tokens_map = {
        token_type: token
        for token_type, token in read_special_tokens_map(config).items()
        if token in spec.vocabulary.ids
    }
    settings = _read_merged_settings(resolve_file, tokenizer_config, config)
    return dataclasses.replace(
        _apply_special_tokens_map(spec, special_tokens_map), settings=settings
    ), path


def _read_merged_settings(
    resolve_file: FileResolver, tokenizer_config: Json, config: Json
) -> Settings:
    """Reads the settings of tokenizer_config.json, with defaults from the class or other files."""
    default_keys = ("padding_side", "truncation_side", "max_length", "src_lang")
    return read_settings(
        resolve_file,
        {**tokenizer_config, **{k: config[k] for k in default_keys if k in config}},
        Settings(),
    )


def _read_tokenizer_json(path: Path) -> Json:
    with report_file_errors(path), pause_garbage_collector():
        tokenizer_json = read_json_object(path)
        check_is_tokenizer_json(tokenizer_json)
        return tokenizer_json


def _is_byte_level(tokenizer_json: Json | None) -> bool:
    steps = (
        list_components(tokenizer_json.get("pre_tokenizer"), "pretokenizers")
        if tokenizer_json
        else []
    )
    return any(step["type"] == "ByteLevel" for step in steps)


def _merge_file_options(config: Json, tokenizer_json: Json) -> dict[str, Any]:
    """Adds the padding and truncation options of tokenizer.json to `config` as defaults.

    The file's template overrides `add_bos_token` and `add_eos_token`, so they are removed.
    """
    defaults = {}
    if truncation := tokenizer_json.get("truncation"):
        defaults["truncation_side"] = truncation.get("direction", "right").lower()
        defaults["max_length"] = truncation["max_length"]
    if padding := tokenizer_json.get("padding"):
        defaults |= {
            "padding_side": padding["direction"].lower(),
            "pad_token": padding["pad_token"],
        }
    return defaults | {
        k: v for k, v in config.items() if k not in ("add_bos_token", "add_eos_token")
    }


def _read_with_class(
    resolve_file: FileResolver, class_name: str, config: Json, tokenizer_json: Json | None
) -> tuple[TokenizerSpec, Path]:
    """Combines the vocabulary from the files with the stages that the class builds."""
    tokenizer_class = CLASSES[class_name]
    vocabulary, charsmap, proto_tokens, path = _read_class_vocabulary(
        resolve_file, class_name, config, tokenizer_json
    )
    model = {**tokenizer_class.model, **vocabulary}
    unknown = get_token_content(config.get("unk_token"))
    if "unk_token" in model:
        model["unk_token"] = unknown
    if model["type"] == "Unigram" and "unk_id" not in model:
        model["unk_id"] = next((i for i, (t, _) in enumerate(model["vocab"]) if t == unknown), 0)
    extra_tokens = list(proto_tokens or config.get("additional_special_tokens") or ())
    if not (extra_tokens and tokenizer_class.special_tokens_are_overridable):
        extra_tokens += tokenizer_class.special_tokens(config)
    config = {**config, "additional_special_tokens": extra_tokens}

    normalizers, pre_tokenizers, decoders = tokenizer_class.stages(config, charsmap)
    if class_name == "GPT2" and tokenizer_json:
        pre_tokenizers = _merge_pre_tokenizers(pre_tokenizers, tokenizer_json)
    post_processor = tokenizer_json.get("post_processor") if tokenizer_json else None
    files_define_template = post_processor or {"add_bos_token", "add_eos_token"} & config.keys()
    build_templates = (
        None
        if tokenizer_class.templates_are_overridable and files_define_template
        else tokenizer_class.templates
    )
    with report_file_errors(path):
        added_tokens = list_added_tokens(
            resolve_file,
            config,
            tokenizer_json["added_tokens"] if tokenizer_json else [],
            tokenizer_class,
        )
        stages = Stages(normalizers, pre_tokenizers, decoders)
        spec = assemble_spec(
            model, added_tokens, stages, None if build_templates else post_processor
        )
    if tokenizer_class.trims_offsets and config.get("trim_offsets", True):
        has_prefix = spec.adds_prefix_space
        spec = dataclasses.replace(
            spec, offset_style="trimmed_after_prefix" if has_prefix else "trimmed"
        )
    if build_templates or not post_processor:
        spec = _apply_templates(spec, config, build_templates(config) if build_templates else ())
    return spec, path


def _merge_pre_tokenizers(
    class_pre_tokenizers: Iterable[PreTokenizer], tokenizer_json: Json
) -> list[PreTokenizer]:
    """Keeps the file's additional pre-tokenizers, for a model that declares GPT-2's class.

    SmolLM2 and others were trained with them. transformers 5 drops them, but the model's ids depend
    on them.
    """
    steps = list_components(tokenizer_json.get("pre_tokenizer"), "pretokenizers")
    match (
        [value for step in steps for value in read_pre_tokenizer(step)],
        list(class_pre_tokenizers),
    ):
        case [first, *others, ByteLevel(_, use_regex)], [ByteLevel(add_prefix_space)]:
            return [first, *others, ByteLevel(add_prefix_space, use_regex)]
    return list(class_pre_tokenizers)


def _read_class_vocabulary(
    resolve_file: FileResolver, name: str, config: Json, tokenizer_json: Json | None
) -> tuple[Json, tuple[Normalizer, ...], list[Json], Path]:
    """Returns the vocabulary, its `Precompiled` normalizer, its added tokens and its path."""
    tokenizer_class = CLASSES[name]
    model_type = tokenizer_class.model["type"]
    if name == "ByT5":
        return vocabularies.build_byte_vocabulary(config), (), [], Path("tokenizer_config.json")
    if tokenizer_json and (path := resolve_file("tokenizer.json")):
        with report_file_errors(path):
            model_json = tokenizer_json["model"]
            if isinstance(model_json["vocab"], list) != (model_type == "Unigram"):
                raise ValueError(f"Its model is not the {model_type} that {name}Tokenizer takes.")
            steps = list_components(tokenizer_json.get("normalizer"), "normalizers")
            precompiled = [
                n for step in steps if step["type"] == "Precompiled" for n in read_normalizer(step)
            ]
            fields = {key: model_json[key] for key in ("vocab", "merges") if key in model_json}
            return fields, tuple(precompiled[:1]), [], path
    if model_type == "WordPiece" and (path := resolve_file("vocab.txt")):
        return vocabularies.read_word_piece_vocabulary(path), (), [], path
    if (
        model_type == "BPE"
        and (path := resolve_file("vocab.json"))
        and (merges := resolve_file("merges.txt"))
    ):
        suffix = tokenizer_class.model.get("end_of_word_suffix", "")
        return vocabularies.read_byte_pair_vocabulary(path, merges, suffix, config), (), [], path
    if model_type != "WordPiece" and (path := vocabularies.find_proto(resolve_file)):
        with report_file_errors(path):
            proto = parse_proto(path)
            charsmap = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
            return (
                vocabularies.read_proto_vocabulary(proto, tokenizer_class, config),
                (Precompiled(charsmap),) if charsmap else (),
                vocabularies.list_proto_added_tokens(proto, model_type == "BPE"),
                path,
            )
    raise _build_missing_files_error(f" for {name}Tokenizer")


def _read_proto_directory(
    resolve_file: FileResolver, config: dict[str, Any]
) -> tuple[TokenizerSpec, Path]:
    """Reads a proto that has no class, as `sentencepiece` does. Adds default tokens to `config`."""
    if not (path := vocabularies.find_proto(resolve_file)):
        raise _build_missing_files_error(" that can be read without a class")
    spec = read_proto_spec(path)
    proto_vocabulary, whitespace = spec.vocabulary, spec.whitespace
    for token_type in ("start", "end", "unknown"):
        config.setdefault(
            KEYS_BY_TOKEN_TYPE[token_type][0], proto_vocabulary.get_special_token(token_type)
        )
    entries = list_added_tokens(resolve_file, config, [], None)
    added = [AddedToken(**{**entry, "normalized": False, "pretrained": True}) for entry in entries]
    vocabulary = dataclasses.replace(proto_vocabulary, added=()).with_added(
        [*added[::-1], *proto_vocabulary.added]
    )
    vocabulary = dataclasses.replace(vocabulary, tokens=proto_vocabulary.with_added(added).tokens)
    is_legacy = bool(config.get("legacy", True))
    whitespace = dataclasses.replace(
        whitespace, prefix_parts=whitespace.prefix_text and is_legacy, prefix_always=is_legacy
    )
    spec = dataclasses.replace(
        spec, vocabulary=vocabulary, whitespace=whitespace, offset_style="exact"
    )
    return _apply_templates(spec, config, ()), path


def _read_without_class(
    resolve_file: FileResolver, config: dict[str, Any]
) -> tuple[TokenizerSpec, Path]:
    """Infers the class from the file names. `AutoTokenizer` cannot read such a directory."""
    if not config and not resolve_file("added_tokens.json"):
        if path := resolve_file("vocab.txt"):
            return read_word_piece_spec(path), path
        if (path := resolve_file("vocab.json")) and (merges := resolve_file("merges.txt")):
            return read_byte_pair_spec(path, merges), path
        if path := vocabularies.find_proto(resolve_file):
            return read_proto_spec(path), path
        raise _build_missing_files_error()
    if path := resolve_file("vocab.txt"):
        config.setdefault(
            "do_lower_case",
            read_word_piece_spec(
                path, oov_token=get_token_content(config.get("unk_token")) or "[UNK]"
            ).lowers_case,
        )
        name = "Bert"
    elif path := resolve_file("vocab.json"):
        name = "Roberta" if "<s>" in read_vocabulary(path).ids else "GPT2"
    else:
        return _read_proto_directory(resolve_file, config)
    config |= {**CLASSES[name].defaults, **config}
    return _read_with_class(resolve_file, name, config, None)


def _build_missing_files_error(detail: str = "") -> ValueError:
    return ValueError(
        f"It has no tokenizer files{detail}. Expected tokenizer.json, vocab.txt, vocab.json with "
        f"merges.txt, or one of {', '.join(vocabularies.PROTO_FILE_NAMES)}."
    )


def _apply_templates(spec: TokenizerSpec, config: Json, templates: Sequence[str]) -> TokenizerSpec:
    """Sets the template. If `templates` is empty, `add_bos_token` and `add_eos_token` define it."""
    if not templates:
        start, end = (
            name if config.get(f"add_{name}_token") and config.get(f"{name}_token") else ""
            for name in ("bos", "eos")
        )
        second_text = " ".join(f"{name}:1" for name in (start, "B", end) if name)
        templates = f"{start} A {end}", f"{start} A {end} {second_text}"

    def get_token_id(name: str) -> int:
        token = get_token_content(config.get(f"{name}_token", name))
        if token not in spec.vocabulary.ids:
            raise ValueError(
                f"Its template requires the token {name!r}, which the vocabulary lacks."
            )
        return spec.vocabulary.ids[token]

    return dataclasses.replace(
        spec, file_template=SequenceTemplate(*(parse_template(t, get_token_id) for t in templates))
    )


def _apply_special_tokens_map(
    spec: TokenizerSpec, special_tokens_map: Mapping[str, str | None]
) -> TokenizerSpec:
    # Keep the current template, since the default one depends on the special tokens map.
    vocabulary = spec.vocabulary.with_special_tokens_map(special_tokens_map)
    return dataclasses.replace(spec, vocabulary=vocabulary, file_template=spec.template)


def _warn_if_truncated(path: Path, token_count: int, embedding_rows: Any) -> None:
    """Warns if the vocabulary is much smaller than the embedding matrix.

    A list of tokens has no end marker. This is not an error, since embedding rows may be unused.
    """
    if isinstance(embedding_rows, int) and token_count < _MIN_VOCABULARY_FRACTION * embedding_rows:
        warnings.warn(
            f"{path} has {token_count} tokens, but config.json has vocab_size={embedding_rows}. "
            "If the file is truncated, the ids will be wrong: download it again.",
            stacklevel=4,
        )
