"""Serializes a tokenizer spec for a Keras config: as JSON, compressed, in base64.

The stored keys are frozen by the tables below, so renaming a class or a field needs no new format
version. A new field needs a key here, and a default for the files that lack it.
"""

import base64
import dataclasses
import json
import zlib
from collections.abc import Mapping
from typing import Any

from keras_tok.formats import format_1
from keras_tok.formats.files import report_file_errors
from keras_tok.formats.huggingface.tokenizer_json.pipelines import CLIP_DECODERS
from keras_tok.spec import (
    AddedToken,
    Model,
    SequenceTemplate,
    Settings,
    TemplateItem,
    TokenizerSpec,
    Vocabulary,
    WhitespaceOptions,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
)

FORMAT_VERSION = 3
SPEC_KEY = "recipe"  # Holds the serialized spec, in a layer's config and in keras_tok.json.
_MAX_BYTES = 2**30
_STAGE_KEY = "kind"


def _define_keys(*unchanged: str, **renamed: str) -> dict[str, str]:
    """Maps each stored key to its field. `renamed` has the keys that differ from their field."""
    return {key: key for key in unchanged} | renamed


# The stored name and keys of each stage.
_STAGES: dict[str, tuple[type, dict[str, str]]] = {
    "WordPiece": (
        models.WordPiece,
        _define_keys("unknown_id", "suffix_indicator", "max_word_characters", size="token_count"),
    ),
    "BPE": (
        models.BPE,
        _define_keys(
            *("scores", "byte_level", "unknown_id", "fuse_unknown", "byte_fallback"),
            "sampling_alpha",
            size="token_count",
            pairs="merges",
            whole_words="ignore_merges",
            frozen_ids="user_defined_ids",
            continuing_prefix="continuing_subword_prefix",
            word_suffix="end_of_word_suffix",
        ),
    ),
    "Unigram": (
        models.Unigram,
        _define_keys("scores", "unknown_id", "byte_fallback", "sampling_alpha"),
    ),
    "WordLevel": (models.WordLevel, _define_keys("unknown_id", "fuse_unknown", size="token_count")),
    "PieceLookup": (
        models.PieceLookup,
        _define_keys(
            *("unknown_id", "pieces", "piece_scores", "target_pieces", "target_scores"),
            "sampling_alpha",
            size="token_count",
            merges="is_bpe",
        ),
    ),
    "UnicodeNormalization": (normalizers.UnicodeNormalization, _define_keys("form")),
    "Lowercase": (normalizers.Lowercase, {}),
    "StripAccents": (normalizers.StripAccents, {}),
    "Nmt": (normalizers.Nmt, {}),
    "BertNormalizer": (
        normalizers.BertNormalizer,
        _define_keys("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"),
    ),
    "Precompiled": (normalizers.Precompiled, _define_keys("charsmap", "protected")),
    "Replace": (normalizers.Replace, _define_keys("pattern", "content", "is_regex")),
    "Prepend": (normalizers.Prepend, _define_keys("prefix", "to_rows")),
    "Strip": (normalizers.Strip, _define_keys("left", "right")),
    "SplitAtClass": (pre_tokenizers.SplitAtClass, _define_keys("characters", "behavior")),
    "SplitByPattern": (
        pre_tokenizers.SplitByPattern,
        _define_keys("pattern", "behavior", "invert"),
    ),
    "SplitBeforeSpaces": (pre_tokenizers.SplitBeforeSpaces, {}),
    "Metaspace": (pre_tokenizers.Metaspace, _define_keys("replacement", "prepend_scheme", "split")),
    "ByteLevel": (pre_tokenizers.ByteLevel, _define_keys("add_prefix_space", "use_regex")),
    "WordPieceDecoder": (decoders.WordPieceDecoder, _define_keys("prefix")),
    "BPEDecoder": (decoders.BPEDecoder, _define_keys("suffix")),
    "MetaspaceDecoder": (
        decoders.MetaspaceDecoder,
        _define_keys("replacement", "drops_in_first_token"),
    ),
    "CTCDecoder": (decoders.CTCDecoder, _define_keys("pad_token", "word_delimiter")),
    "ByteLevelDecoder": (decoders.ByteLevelDecoder, {}),
    "ByteFallback": (decoders.ByteFallback, {}),
    "Fuse": (decoders.Fuse, {}),
    "StripDecoder": (decoders.StripDecoder, _define_keys("content", "start", "stop")),
    "DropPrefixSpace": (decoders.DropPrefixSpace, {}),
}
_STAGE_NAMES = {stage_class: name for name, (stage_class, _) in _STAGES.items()}
# The stored keys of every class. A `TemplateItem` is a list: segment id, token id, text index.
STORED_KEYS: dict[type, dict[str, str]] = {
    TokenizerSpec: _define_keys(
        *("vocabulary", "model", "normalizers", "pre_tokenizers", "file_decoders", "settings"),
        spacing="whitespace",
        offsets="offset_style",
        file_layout="file_template",
    ),
    Vocabulary: _define_keys("tokens", "added", named_roles="special_tokens_map"),
    AddedToken: _define_keys(
        *("content", "special", "lstrip", "rstrip", "single_word", "normalized", "pretrained"),
        *("is_piece", "leading", "precedes_extension"),
        spelling="vocabulary_entry",
    ),
    WhitespaceOptions: _define_keys(
        *("prefix_text", "prefix_parts", "prefix_always", "needs_first_character"),
        symbol="escape_whitespace",
        squeeze="collapse_whitespace",
    ),
    SequenceTemplate: _define_keys("single", "pair", "target"),
    Settings: _define_keys(
        *("config", "chat_templates", "has_segments", "decoder_start_id", "position_limit"),
        "stop_token_ids",
    ),
    **dict(_STAGES.values()),
}


def check_version(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(
            f"Received format_version={version!r}. Expected a positive integer, as `get_config` "
            "writes it. The config is corrupt, or is not from keras_tok."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The saved layer has the format version {version!r}, but this keras_tok reads up to "
            f"{FORMAT_VERSION}. Upgrade keras_tok."
        )


def serialize_spec(spec: TokenizerSpec) -> str:
    text = json.dumps(spec, default=_write_fields, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), 3)).decode()


def deserialize_spec(text: str, version: int) -> TokenizerSpec:
    with report_file_errors("the saved tokenizer"):
        try:
            decompressor = zlib.decompressobj()
            data = decompressor.decompress(base64.b64decode(text, validate=True), _MAX_BYTES)
        except zlib.error as error:
            raise ValueError(f"It is corrupt ({error}).") from error
        if not decompressor.eof:
            raise ValueError(f"It is truncated after {len(text):,} characters.")
        stored = json.loads(data)
        spec = _read_spec(format_1.upgrade_spec(stored) if version == 1 else stored)
        # Format 2 stored decoders for CLIP's class that corrupt non-ASCII text.
        faulty_decoders = (decoders.BPEDecoder("</w>"), decoders.ByteLevelDecoder())
        if version == 2 and spec.file_decoders == faulty_decoders:
            return dataclasses.replace(spec, file_decoders=CLIP_DECODERS)
        return spec


def _write_fields(value: Any) -> dict[str, Any]:
    stored = {key: getattr(value, field) for key, field in STORED_KEYS[type(value)].items()}
    stage_name = _STAGE_NAMES.get(type(value))
    return stored | {_STAGE_KEY: stage_name} if stage_name else stored


def _read_spec(stored: Mapping[str, Any]) -> TokenizerSpec:
    vocabulary, template = stored["vocabulary"], stored["file_layout"]
    added_tokens = [_read_fields(AddedToken, token) for token in vocabulary["added"]]
    if template:
        items = {key: [TemplateItem(*item) for item in value] for key, value in template.items()}
        template = _read_fields(SequenceTemplate, items)
    file_decoders = stored["file_decoders"]
    if file_decoders is not None:
        file_decoders = tuple(_read_stage(stage, decoders.Decoder) for stage in file_decoders)
    return TokenizerSpec(
        _read_fields(Vocabulary, vocabulary | {"added": added_tokens}),
        _read_stage(stored["model"], Model),
        tuple(_read_stage(stage, normalizers.Normalizer) for stage in stored["normalizers"]),
        _read_fields(WhitespaceOptions, stored["spacing"]),
        tuple(
            _read_stage(stage, pre_tokenizers.PreTokenizer) for stage in stored["pre_tokenizers"]
        ),
        stored["offsets"],
        template,
        file_decoders,
        _read_fields(Settings, stored["settings"]),
    )


def _read_stage(stored: Mapping[str, Any], stage_type: Any) -> Any:
    fields = dict(stored)
    stage_class, _ = _STAGES[fields.pop(_STAGE_KEY)]
    if not issubclass(stage_class, stage_type.__value__):
        raise ValueError(f"It is corrupt: {stored[_STAGE_KEY]!r} is not a {stage_type.__name__}.")
    return _read_fields(stage_class, fields)


def _read_fields[Value](value_class: type[Value], stored: Mapping[str, Any]) -> Value:
    fields = STORED_KEYS[value_class]
    return value_class(
        **{fields[key]: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
    )
