"""Converts normalizers, pre-tokenizers and decoders between tokenizer.json and spec values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from keras_tok.formats.huggingface.tokenizer_json.fields import check_fields
from keras_tok.ops.regex.parser import escape_regex
from keras_tok.spec.decoders import (
    BPEDecoder,
    ByteFallback,
    ByteLevelDecoder,
    CTCDecoder,
    Decoder,
    DropPrefixSpace,
    Fuse,
    MetaspaceDecoder,
    StripDecoder,
    WordPieceDecoder,
)
from keras_tok.spec.normalizers import (
    BertNormalizer,
    Lowercase,
    Nmt,
    Normalizer,
    Precompiled,
    Prepend,
    Replace,
    Strip,
    StripAccents,
    UnicodeNormalization,
)
from keras_tok.spec.pre_tokenizers import (
    BERT_SPLIT,
    WHITESPACE_SPLIT,
    ByteLevel,
    Metaspace,
    PreTokenizer,
    SplitAtClass,
    SplitByPattern,
)

type Json = Mapping[str, Any]

_FORMS = ("NFC", "NFD", "NFKC", "NFKD")


class Stages(NamedTuple):
    normalizers: Iterable[Normalizer]
    pre_tokenizers: Iterable[PreTokenizer]
    decoders: Iterable[Decoder]


def raise_unsupported_component(stage_name: str, component: Json, detail: str = "") -> NoReturn:
    raise ValueError(
        f"The {stage_name} {component.get('type')!r} {detail}".rstrip()
        + " is not supported, and keras_tok does not approximate a tokenizer. "
        "docs/models.md lists the supported components."
    )


def list_components(component: Json | None, key: str) -> list[Json]:
    """Flattens nested "Sequence" components into a list."""
    if component is None:
        return []
    if check_fields(component)["type"] != "Sequence":
        return [component]
    return [step for inner in component[key] for step in list_components(check_fields(inner), key)]


def wrap_in_sequence(steps: Sequence[Json], key: str) -> Json | None:
    return {"type": "Sequence", key: list(steps)} if len(steps) > 1 else next(iter(steps), None)


def read_normalizer(step: Json) -> Iterator[Normalizer]:
    match step["type"]:
        case form if form in _FORMS:
            yield UnicodeNormalization(form)
        case "Lowercase":
            yield Lowercase()
        case "StripAccents":
            yield StripAccents()
        case "Nmt":
            yield Nmt()
        case "BertNormalizer":
            lowercase, strips_accents = step["lowercase"], step.get("strip_accents")
            strips_accents = lowercase if strips_accents is None else strips_accents
            yield BertNormalizer(
                step["clean_text"], step["handle_chinese_chars"], strips_accents, lowercase
            )
        case "Precompiled":
            if step["precompiled_charsmap"]:
                yield Precompiled(step["precompiled_charsmap"])
        case "Replace":
            yield _read_replace(step)
        case "Prepend":
            yield Prepend(step["prepend"])
        case "Strip":
            yield Strip(step["strip_left"], step["strip_right"])
        case _:
            raise_unsupported_component("normalizer", step)


def _read_replace(step: Json) -> Replace:
    pattern = check_fields(step["pattern"])
    is_regex = "Regex" in pattern
    return Replace(pattern["Regex" if is_regex else "String"], step["content"], is_regex)


def read_pre_tokenizer(step: Json) -> Iterator[PreTokenizer]:
    match step["type"]:
        case "BertPreTokenizer":
            yield from BERT_SPLIT
        case "WhitespaceSplit":
            yield WHITESPACE_SPLIT
        case "Whitespace":
            yield from (WHITESPACE_SPLIT, SplitAtClass("word", "Contiguous"))
        case "Punctuation":
            yield SplitAtClass("punctuation", step.get("behavior", "Isolated"))
        case "Digits":
            yield SplitAtClass("digit", "Isolated" if step["individual_digits"] else "Contiguous")
        case "CharDelimiterSplit":
            yield SplitByPattern(escape_regex(step["delimiter"]), "Removed")
        case "Split":
            pattern = check_fields(step["pattern"])
            regex = pattern["Regex"] if "Regex" in pattern else escape_regex(pattern["String"])
            yield SplitByPattern(regex, step["behavior"], step["invert"])
        case "ByteLevel":
            yield ByteLevel(step["add_prefix_space"], step.get("use_regex", True))
        case "Metaspace":
            yield Metaspace(
                step["replacement"], _read_prepend_scheme(step), step.get("split") is not False
            )
        case _:
            raise_unsupported_component("pre-tokenizer", step)


def _read_prepend_scheme(step: Json) -> str:
    return (
        "never" if step.get("add_prefix_space") is False else step.get("prepend_scheme", "always")
    )


def read_decoder(step: Json) -> Decoder:
    match step["type"]:
        case "WordPiece":
            return WordPieceDecoder(step["prefix"])
        case "BPEDecoder":
            return BPEDecoder(step["suffix"])
        case "Metaspace":
            return MetaspaceDecoder(step["replacement"], _read_prepend_scheme(step) != "never")
        case "CTC":
            delimiter = step["word_delimiter_token"] if step["cleanup"] else ""
            return CTCDecoder(step["pad_token"], delimiter)
        case "ByteLevel":
            return ByteLevelDecoder()
        case "ByteFallback":
            return ByteFallback()
        case "Fuse":
            return Fuse()
        case "Replace":
            return _read_replace(step)
        case "Strip":
            return StripDecoder(step["content"], step["start"], step["stop"])
    raise_unsupported_component("decoder", step)


def write_normalizer(step: Normalizer) -> Json:
    match step:
        case UnicodeNormalization(form):
            return {"type": form}
        case Precompiled(charsmap):
            return {"type": "Precompiled", "precompiled_charsmap": charsmap}
        case Replace(pattern, content, is_regex):
            pattern_type = "Regex" if is_regex else "String"
            return {"type": "Replace", "pattern": {pattern_type: pattern}, "content": content}
        case Prepend(prefix):
            return {"type": "Prepend", "prepend": prefix}
        case Strip(left, right):
            return {"type": "Strip", "strip_left": left, "strip_right": right}
    return {"type": type(step).__name__, **vars(step)}


def write_pre_tokenizers(steps: Sequence[PreTokenizer]) -> Iterator[Json]:
    remaining = list(steps)
    while remaining:
        step = remaining.pop(0)
        match step, remaining:
            case SplitAtClass("whitespace"), [SplitAtClass("punctuation", "Isolated"), *remaining]:
                yield {"type": "BertPreTokenizer"}
            case SplitAtClass("whitespace"), [SplitAtClass("word"), *remaining]:
                yield {"type": "Whitespace"}
            case SplitAtClass("whitespace"), _:
                yield {"type": "WhitespaceSplit"}
            case SplitAtClass("punctuation", behavior), _:
                yield {"type": "Punctuation", "behavior": behavior}
            case SplitAtClass("digit", behavior), _:
                yield {"type": "Digits", "individual_digits": behavior == "Isolated"}
            case SplitByPattern(pattern, behavior, invert), _:
                split = {"pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}
                yield {"type": "Split", **split}
            case ByteLevel(), _:
                yield write_byte_level(**vars(step))
            case _:
                yield {"type": type(step).__name__, **vars(step)}


def write_byte_level(add_prefix_space: bool, use_regex: bool = True) -> Json:
    options = {"add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **options}


def write_decoder(step: Decoder) -> Json:
    match step:
        case WordPieceDecoder(prefix):
            return {"type": "WordPiece", "prefix": prefix, "cleanup": False}
        case MetaspaceDecoder(replacement, drops_prefix):
            return {
                "type": "Metaspace",
                **vars(Metaspace(replacement, "always" if drops_prefix else "never")),
            }
        case CTCDecoder(pad, delimiter):
            options = {"word_delimiter_token": delimiter or "|", "cleanup": bool(delimiter)}
            return {"type": "CTC", "pad_token": pad, **options}
        case ByteLevelDecoder():
            return write_byte_level(add_prefix_space=True)
        case Replace():
            return write_normalizer(step)
        case StripDecoder():
            return {"type": "Strip", **vars(step)}
        case DropPrefixSpace():
            return write_decoder(StripDecoder(" ", start=1))
    return {"type": type(step).__name__, **vars(step)}
