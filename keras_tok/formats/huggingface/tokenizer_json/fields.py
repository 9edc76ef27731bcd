"""Checks the types of JSON fields, since a wrong type would often be read as true or as empty."""

import reprlib
from collections.abc import Mapping
from types import NoneType
from typing import Any

type Types = Mapping[str, tuple[type, ...]]


def _define_fields(names: str, *types: type) -> Types:
    return dict.fromkeys(names.split(), types)


# The fields of any component of a tokenizer.json.
COMPONENT: Types = {
    **_define_fields("clean_text handle_chinese_chars lowercase strip_left strip_right", bool),
    **_define_fields("use_regex trim_offsets individual_digits invert", bool),
    **_define_fields("add_prefix_space strip_accents split", bool, NoneType),
    **_define_fields("ignore_merges fuse_unk byte_fallback", bool, NoneType),
    **_define_fields(
        "content prepend String Regex replacement delimiter prefix suffix behavior", str
    ),
    **_define_fields("unk_token precompiled_charsmap", str, NoneType),
    **_define_fields("continuing_subword_prefix end_of_word_suffix", str, NoneType),
    **_define_fields("special lstrip rstrip single_word normalized cleanup", bool),
    **_define_fields(
        "added_tokens merges normalizers pretokenizers processors decoders protected", list
    ),
    **_define_fields("single pair ids", list),
    **_define_fields("pattern", dict),
}
# The fields of a model directory's configs.
CONFIG: Types = {
    **_define_fields("do_lower_case strip_accents add_prefix_space legacy", bool, NoneType),
    **_define_fields("add_bos_token add_eos_token", bool, NoneType),
    **_define_fields("tokenize_chinese_chars keep_accents split_by_punct trim_offsets", bool),
    **_define_fields("chat_template", str, list, NoneType),
    **_define_fields("src_lang tgt_lang", str, NoneType),
    **_define_fields("cls_token bos_token sep_token eos_token", str, dict, NoneType),
    **_define_fields("pad_token mask_token unk_token", str, dict, NoneType),
    **_define_fields("additional_special_tokens extra_special_tokens", list, dict, NoneType),
    **_define_fields("tokenizer_class model_type", str, NoneType),
    **_define_fields("added_tokens_decoder", dict, NoneType),
    **_define_fields("extra_ids", int),
}
_JSON_NAMES = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}


def check_fields(fields: Any, types: Types = COMPONENT) -> Any:
    """Returns `fields`, after checking the type of each field that `types` lists."""
    if not isinstance(fields, Mapping):
        raise ValueError(f"Expected a JSON object, but received {reprlib.repr(fields)}.")
    for name, value in fields.items():
        if name in types and type(value) not in types[name]:
            expected = ", or ".join(_JSON_NAMES[field_type] for field_type in types[name])
            raise ValueError(f"The field {name!r} is {reprlib.repr(value)}. Expected {expected}.")
    return fields
