"""Reads a keras-hub preset as a spec, with the stages of the model that it was converted from."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from keras_tok.formats import saved_spec
from keras_tok.formats.files import read_json_object, report_file_errors
from keras_tok.formats.huggingface.directory import FileResolver, read_config
from keras_tok.formats.huggingface.read_directory import read_with_configs
from keras_tok.formats.huggingface.tokenizer_json.components import Json
from keras_tok.formats.vocabulary_files import read_vocabulary
from keras_tok.spec import (
    BPE,
    DEFAULT_SPECIAL_TOKENS,
    SequenceTemplate,
    Settings,
    TokenizerSpec,
    Vocabulary,
    split_patterns,
)

_ASSET_NAMES = {
    "vocab.txt": "vocabulary.txt",
    "vocab.json": "vocabulary.json",
    "merges.txt": "merges.txt",
    "spm.model": "vocabulary.spm",
}


def _build_config(name: str, **config: Any) -> Json:
    return {"tokenizer_class": name, **config}


_LLAMA = _build_config("TokenizersBackend", add_bos_token=True)
_QWEN, _QWEN_CHAT = _build_config("Qwen2"), _build_config("Qwen2", eos_token="<|im_end|>")
_GEMMA = {**_LLAMA, "bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
# The original model's tokenizer_config.json, for each keras-hub tokenizer class.
_CONFIGS = {
    **dict.fromkeys(["Bert", "DistilBert", "Electra"], _build_config("Bert")),
    **dict.fromkeys(
        ["Roberta", "Bart"],
        _build_config("Roberta", mask_token={"content": "<mask>", "lstrip": True}),
    ),
    **dict.fromkeys(["Llama", "Mistral", "Mixtral"], _LLAMA),
    **dict.fromkeys(["Gemma", "Gemma3", "Gemma3n", "Gemma4", "PaliGemma"], _GEMMA),
    **dict.fromkeys(["Qwen", "QwenMoe"], _QWEN),
    **dict.fromkeys(["Qwen3", "Qwen3Moe"], _QWEN_CHAT),
    **dict.fromkeys(["Qwen3_5", "Qwen3_5Moe"], _build_config("Qwen3_5", eos_token="<|im_end|>")),
    **dict.fromkeys(
        ["Mistral3", "MistralTekken"],
        _build_config(
            "GPT2",
            bos_token="<s>",
            eos_token="</s>",
            unk_token=None,
            pad_token="<pad>",
            add_bos_token=True,
        ),
    ),
    "ModernBert": _build_config(
        "GPTNeoX",
        bos_token=None,
        eos_token=None,
        **{f"{name}_token": f"[{name.upper()}]" for name in ("cls", "sep", "pad", "unk")},
        mask_token={"content": "[MASK]", "lstrip": True},
    ),
    **{
        name: _build_config(name)
        for name in ("GPT2", "GPTNeoX", "Albert", "XLMRoberta", "T5", "CLIP")
    },
    "DebertaV3": _build_config("DebertaV2"),
    "OPT": _build_config(
        "GPT2",
        bos_token="</s>",
        eos_token="</s>",
        unk_token="</s>",
        pad_token="<pad>",
        add_bos_token=True,
    ),
    "Llama3": _build_config(
        "GPT2",
        bos_token="<|begin_of_text|>",
        eos_token="<|end_of_text|>",
        unk_token=None,
        add_bos_token=True,
    ),
}
_SPLIT_PATTERNS = {"Llama3": "llama3", "Mistral3": "tekken", "MistralTekken": "tekken"}


def read_attached_spec(resolve_file: FileResolver) -> tuple[TokenizerSpec, Path] | None:
    """Reads the tokenizer of a task saved with a keras_tok preprocessor, or returns None."""
    path = None if resolve_file("tokenizer_config.json") else resolve_file("preprocessor.json")
    if path is None:
        return None
    with report_file_errors(path):
        config = read_json_object(path)["config"]
        config = config["inner"]["config"] if "inner" in config else config
        if "format_version" not in config:
            return None
        config = config["tokenizer"]["config"]
        saved_spec.check_version(config["format_version"])
        return saved_spec.deserialize_spec(
            config[saved_spec.SPEC_KEY], config["format_version"]
        ), path


def is_preset(resolve_file: FileResolver) -> bool:
    return (
        not resolve_file("tokenizer_config.json") and resolve_file("assets/tokenizer") is not None
    )


def read_preset(resolve_file: FileResolver) -> tuple[TokenizerSpec, Path]:
    """Returns the spec and the path of its vocabulary file."""
    serialized = read_config(resolve_file, "tokenizer.json", {})
    name, options = serialized["class_name"].removesuffix("Tokenizer"), serialized["config"]
    if name not in _CONFIGS:
        raise ValueError(
            f"The keras-hub class {serialized['class_name']!r} is not supported. Load the model's "
            "Hugging Face directory, or pass the files in assets/tokenizer to a tokenizer class."
        )

    def resolve_asset(file_name: str) -> Path | None:
        return (
            resolve_file(f"assets/tokenizer/{_ASSET_NAMES[file_name]}")
            if file_name in _ASSET_NAMES
            else None
        )

    config = dict(_CONFIGS[name])
    if "lowercase" in options:
        config["do_lower_case"] = options["lowercase"]
    if options.get("add_prefix_space"):
        config["add_prefix_space"] = True
    if path := resolve_asset("vocab.json"):
        config |= _describe_added_tokens(read_vocabulary(path), options, name)
    spec, path = read_with_configs(resolve_asset, config, {})
    split_pattern = options.get("split_pattern") or _SPLIT_PATTERNS.get(name)
    if split_pattern and isinstance(spec.model, BPE):
        spec = dataclasses.replace(
            spec,
            model=dataclasses.replace(spec.model, ignore_merges=True),
            pre_tokenizers=(split_patterns.parse_split_pattern(split_pattern),),
        )
    if name == "ModernBert":
        template = SequenceTemplate.parse("cls A sep", "cls A sep B sep", spec.vocabulary)
        spec = dataclasses.replace(spec, file_template=template)
    backbone_config = read_config(resolve_file, "config.json", {}).get("config", {})
    position_limit = backbone_config.get("max_sequence_length")
    settings = Settings(
        has_segments=backbone_config.get("num_segments", 0) > 1,
        position_limit=position_limit if type(position_limit) is int else None,
    )
    return dataclasses.replace(spec, settings=settings), path


def _describe_added_tokens(vocabulary: Vocabulary, options: Json, name: str) -> Json:
    """Returns config entries for the added tokens, which a preset stores as vocabulary entries.

    A preset identifies them by a list in `options`, or not at all.
    """
    special_tokens = [token for token in vocabulary.tokens if re.fullmatch(r"<\|\w+\|>", token)]
    config: dict[str, Any] = {
        "extra_special_tokens": [*special_tokens, *(options.get("control_tokens") or ())]
    }
    if name == "ModernBert":  # Its runs of spaces and its placeholders are not special.
        non_special_tokens = set(options.get("unsplittable_tokens") or ()).difference(
            special_tokens, DEFAULT_SPECIAL_TOKENS
        )
        config["added_tokens_decoder"] = {
            vocabulary.ids[token]: {"content": token, "special": False}
            for token in non_special_tokens
        }
    return config
