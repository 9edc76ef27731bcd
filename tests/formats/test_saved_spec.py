"""The stored keys of a spec are frozen: they are those that format 2 wrote."""

import base64
import dataclasses
import json
import typing
import zlib

from keras_tok.formats import saved_spec
from keras_tok.spec import Model, decoders, normalizers, pre_tokenizers

STORED_MODELS = [
    {"kind": "WordPiece", "size": 2, "unknown_id": 0, "suffix_indicator": "@"}
    | {"max_word_characters": 9},
    {"kind": "BPE", "size": 2, "pairs": [0, 1], "scores": [0.5], "byte_level": False}
    | {"whole_words": True, "frozen_ids": [1], "unknown_id": 0, "fuse_unknown": False}
    | {"byte_fallback": True, "continuing_prefix": "@", "word_suffix": "$"},
    {"kind": "Unigram", "scores": [None, 0.5], "unknown_id": 0, "byte_fallback": True},
    {"kind": "WordLevel", "size": 2, "unknown_id": 0, "fuse_unknown": True},
    {"kind": "PieceLookup", "size": 2, "unknown_id": 0, "merges": True, "pieces": ["a"]}
    | {"piece_scores": [0.5], "target_pieces": ["b"], "target_scores": [1.5]},
]
STORED_TOKEN = {"content": "b", "special": False, "lstrip": True, "rstrip": True}
STORED_TOKEN |= {"single_word": True, "normalized": True, "pretrained": True, "is_piece": True}
STORED_TOKEN |= {"leading": True, "spelling": "a", "precedes_extension": True}
STORED_SPEC = {
    "vocabulary": {"tokens": ["a", "b"], "added": [STORED_TOKEN], "named_roles": {"end": "b"}},
    "normalizers": [
        {"kind": "UnicodeNormalization", "form": "NFC"},
        *({"kind": name} for name in ("Lowercase", "StripAccents", "Nmt")),
        {"kind": "BertNormalizer", "clean_text": False, "handle_chinese_chars": False}
        | {"strip_accents": True, "lowercase": True},
        {"kind": "Precompiled", "charsmap": "AA==", "protected": ["a"]},
        {"kind": "Replace", "pattern": "a", "content": "b", "is_regex": True},
        {"kind": "Prepend", "prefix": "a", "to_rows": False},
        {"kind": "Strip", "left": False, "right": True},
    ],
    "spacing": {"symbol": True, "squeeze": "spaces", "prefix_text": True, "prefix_parts": False}
    | {"prefix_always": True, "needs_first_character": True},
    "pre_tokenizers": [
        {"kind": "SplitAtClass", "characters": "cjk", "behavior": "Removed"},
        {"kind": "SplitByPattern", "pattern": "a", "behavior": "Removed", "invert": True},
        {"kind": "SplitBeforeSpaces"},
        {"kind": "Metaspace", "replacement": "_", "prepend_scheme": "first", "split": False},
        {"kind": "ByteLevel", "add_prefix_space": True, "use_regex": False},
    ],
    "offsets": "trimmed",
    "file_layout": {"single": [[0, 1, None], [0, None, 0]], "pair": [[1, None, 1]], "target": []},
    "file_decoders": [
        {"kind": "WordPieceDecoder", "prefix": "@"},
        {"kind": "BPEDecoder", "suffix": "$"},
        {"kind": "MetaspaceDecoder", "replacement": "_", "drops_in_first_token": False},
        {"kind": "CTCDecoder", "pad_token": "a", "word_delimiter": "|"},
        {"kind": "StripDecoder", "content": " ", "start": 1, "stop": 2},
        *({"kind": n} for n in ("ByteLevelDecoder", "ByteFallback", "Fuse", "DropPrefixSpace")),
    ],
    "settings": {"config": {"a": 1}, "chat_templates": {"default": "{}"}, "has_segments": False}
    | {"decoder_start_id": 1},
}


def test_format_2_keys_are_read_and_written_back():
    for model in STORED_MODELS:
        stored = STORED_SPEC | {"model": model}
        text = base64.b64encode(zlib.compress(json.dumps(stored).encode())).decode()
        serialized = saved_spec.serialize_spec(saved_spec.deserialize_spec(text, version=2))
        actual = json.loads(zlib.decompress(base64.b64decode(serialized)))
        assert actual.keys() == stored.keys()
        for key, expected in stored.items():
            # Later formats add keys to the settings and to a model.
            is_extensible = key in ("settings", "model")
            assert (
                {k: actual[key][k] for k in expected} if is_extensible else actual[key]
            ) == expected


def test_every_stage_and_field_has_stored_key():
    for union in (Model, normalizers.Normalizer, pre_tokenizers.PreTokenizer, decoders.Decoder):
        assert set(typing.get_args(union.__value__)) <= saved_spec.STORED_KEYS.keys()
    for value_class, fields_by_key in saved_spec.STORED_KEYS.items():
        fields = {field.name for field in dataclasses.fields(value_class) if field.compare}
        assert fields == set(fields_by_key.values()), value_class
