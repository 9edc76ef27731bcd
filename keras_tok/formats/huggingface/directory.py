"""Reads the configs of a model directory, and resolves its class as `AutoTokenizer` does."""

import dataclasses
import fnmatch
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_tok.formats.files import read_json_object, read_text, report_file_errors
from keras_tok.formats.huggingface.classes import CLASSES, load_auto_tables
from keras_tok.formats.huggingface.tokenizer_json.components import Json
from keras_tok.formats.huggingface.tokenizer_json.fields import CONFIG, check_fields
from keras_tok.spec import MAX_UNUSED_IDS, Settings

# Returns the path of the model's file with this name, or None if there is none.
type FileResolver = Callable[[str], Path | None]

# In the order in which transformers adds them to a vocabulary.
TOKEN_KEYS = tuple(f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
EXTRA_TOKEN_KEYS = ("additional_special_tokens", "extra_special_tokens")
PIECE_LOOKUP_CLASSES = ("Marian", "M2M100")
_POSITION_KEYS = ("max_position_embeddings", "n_positions", "max_target_positions")
# The position ids of these model types start at 2.
_TYPES_WITH_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")
# These classes load tokenizer.json unchanged.
_GENERIC_CLASSES = (
    "",
    "TokenizersBackend",
    "PreTrained",
    "PythonBackend",
    "MistralCommonBackend",
    "Bloom",
)


def find_in_directory(directory: Path, name: str) -> Path | None:
    return directory / name if (directory / name).exists() else None


def read_config(resolve_file: FileResolver, name: str, types: Any = CONFIG) -> dict[str, Any]:
    """Reads and type-checks a JSON file of the directory. Returns {} if it does not exist."""
    path = resolve_file(name)
    with report_file_errors(path):
        config = check_fields(read_json_object(path), types) if path else {}
        if "extra_ids" in types and not 0 <= config.get("extra_ids", 0) <= MAX_UNUSED_IDS:
            raise ValueError(
                f"The field 'extra_ids' is {config['extra_ids']}. Expected 0 to {MAX_UNUSED_IDS}."
            )
    return config


def read_model_config(resolve_file: FileResolver) -> dict[str, Any]:
    return read_config(
        resolve_file, "config.json", {key: CONFIG[key] for key in ("model_type", "tokenizer_class")}
    )


def resolve_class_name(
    config: Json, model_config: Json, is_byte_level: bool, source: str
) -> str | None:
    """Returns a supported class, "" to load the files unchanged, or None if none is declared."""
    tables, model_type = load_auto_tables(), model_config.get("model_type")
    model_type_class = tables["class_by_model_type"].get(model_type)
    declared_class = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    type_overrides_config = model_type in tables["types_that_overrule_the_config"]
    known_classes = {
        *CLASSES,
        *_GENERIC_CLASSES,
        *map(_strip_suffixes, tables["class_by_model_type"].values()),
    }
    auto_map = config.get("auto_map")
    if auto_map and (isinstance(auto_map, list) or "AutoTokenizer" in auto_map):
        if not (
            model_type_class
            or (declared_class and _strip_suffixes(declared_class) in known_classes)
        ):
            raise ValueError(
                f"Its tokenizer class {declared_class!r} is code in the repository, which is "
                "never run. Pass the path of its tokenizer.json or rank file to read only that."
            )
        name = declared_class or model_type_class
    elif any(fnmatch.fnmatch(source.lower(), p) for p in tables["ids_that_are_read_as_they_are"]):
        name = ""
    elif (
        declared_class
        and model_type_class
        and (type_overrides_config or _strip_suffixes(model_type_class) in _GENERIC_CLASSES)
    ):
        name = model_type_class
    elif declared_class and _strip_suffixes(declared_class) == "Llama" and is_byte_level:
        name = ""
    else:
        name = declared_class or model_type_class or ("" if model_type else None)

    if name is None or _strip_suffixes(name) in (*CLASSES, *PIECE_LOOKUP_CLASSES):
        return name and _strip_suffixes(name)
    if _strip_suffixes(name) in _GENERIC_CLASSES or _strip_suffixes(name) not in known_classes:
        return ""
    raise ValueError(
        f"Its tokenizer class {name!r} is not supported. If it has a tokenizer.json, "
        "pass the path of that file to read it alone, as `tokenizers` does."
    )


def _strip_suffixes(name: str) -> str:
    """Removes the suffixes of a class name: "XLMRobertaTokenizerFast" -> "XLMRoberta"."""
    return name.removesuffix("Fast").removesuffix("Tokenizer")


def read_settings(resolve_file: FileResolver, config: Json, defaults: Settings) -> Settings:
    """Returns `defaults`, updated with the directory's chat templates, configs and model limits."""
    config_templates = config.get("chat_template") or {}
    templates = (
        {"default": config_templates}
        if isinstance(config_templates, str)
        else {t["name"]: t["template"] for t in config_templates}
    )
    if files := find_template_files(resolve_file):
        templates = {name: read_text(path) for name, path in files.items()}
    settings = dataclasses.replace(
        defaults,
        config={key: value for key, value in config.items() if not is_derived_from_spec(key)},
        chat_templates={
            name: text.replace("\r\n", "\n") if files else text for name, text in templates.items()
        },
    )
    model_config = read_model_config(resolve_file)
    if stop_token_ids := _read_stop_token_ids(resolve_file, model_config):
        settings = dataclasses.replace(settings, stop_token_ids=stop_token_ids)
    if position_limit := _read_position_limit(resolve_file, model_config):
        settings = dataclasses.replace(settings, position_limit=position_limit)
    if not model_config:
        return settings
    segment_count = model_config.get("type_vocab_size")
    start_id = model_config.get("decoder_start_token_id")
    is_xlnet = model_config.get("model_type") == "xlnet"
    has_segments = is_xlnet or (isinstance(segment_count, int) and segment_count > 1)
    return dataclasses.replace(
        settings,
        has_segments=has_segments,
        decoder_start_id=start_id if type(start_id) is int else None,
    )


def _read_position_limit(resolve_file: FileResolver, model_config: Json) -> int | None:
    text_config = model_config.get("text_config")
    config = text_config if isinstance(text_config, dict) else model_config
    limits = [config[key] for key in _POSITION_KEYS if type(config.get(key)) is int]
    if config.get("model_type") in _TYPES_WITH_OFFSET_POSITIONS:
        limits = [limit - 2 for limit in limits]
    types = {"max_seq_length": (int, type(None))}
    limits.append(
        read_config(resolve_file, "sentence_bert_config.json", types).get("max_seq_length") or 0
    )
    return min((limit for limit in limits if limit > 0), default=None)


def _read_stop_token_ids(resolve_file: FileResolver, model_config: Json) -> tuple[int, ...]:
    """Reads `eos_token_id`. As in transformers, generation_config.json replaces config.json."""
    path = resolve_file("generation_config.json")
    with report_file_errors(path or resolve_file("config.json")):
        value = (read_json_object(path) if path else model_config).get("eos_token_id")
        ids = value if isinstance(value, list) else [] if value is None else [value]
        if not all(type(token_id) is int for token_id in ids):
            raise ValueError(
                f"The field 'eos_token_id' is {value!r}. Expected an id or a list of ids."
            )
    return tuple(ids)


def find_template_files(resolve_file: FileResolver) -> dict[str, Path]:
    """Returns the path of each chat template file, by name. They override those in the config."""
    default_path, template_directory = (
        resolve_file("chat_template.jinja"),
        resolve_file("additional_chat_templates"),
    )
    files = (
        {path.stem: path for path in sorted(template_directory.glob("*.jinja"))}
        if template_directory
        else {}
    )
    return {"default": default_path, **files} if default_path else files


def is_derived_from_spec(key: str) -> bool:
    """Returns whether this entry of tokenizer_config.json is generated from the spec."""
    return key in (
        *TOKEN_KEYS,
        *("tokenizer_class", "auto_map", "added_tokens_decoder", "chat_template"),
        *("add_bos_token", "add_eos_token", "add_prefix_space", "keras_tok_recipe"),
        *("tokenizer_file", "special_tokens_map_file", "vocab_file", "merges_file"),
    )
