"""The stages that the tokenizer classes of transformers 5 build from a config."""

from collections.abc import Iterable
from typing import Any

from keras_tok.formats.huggingface.tokenizer_json.components import Json, Stages
from keras_tok.spec import SPACE_SYMBOL, split_patterns
from keras_tok.spec.decoders import (
    ByteFallback,
    ByteLevelDecoder,
    Decoder,
    Fuse,
    MetaspaceDecoder,
    StripDecoder,
    WordPieceDecoder,
)
from keras_tok.spec.normalizers import (
    BertNormalizer,
    Lowercase,
    Normalizer,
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

NFC, STRIP_END = UnicodeNormalization("NFC"), Strip(left=False)
COLLAPSE_SPACES = Replace(" {2,}", " ", is_regex=True)
FALLBACK_DECODERS: tuple[Decoder, ...] = (Replace(SPACE_SYMBOL, " "), ByteFallback(), Fuse())
# "Ġ" encodes a space in the byte alphabet.
CLIP_DECODERS = (Replace("</w>", "Ġ"), ByteLevelDecoder(), StripDecoder(" ", stop=1))
QWEN2 = split_patterns.parse_split_pattern("qwen2")
QWEN3_5 = SplitByPattern(
    QWEN2.pattern.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
)


def include_if(condition: object, *steps: Any) -> tuple[Any, ...]:
    return steps if condition else ()


def build_bert_stages(config: Json, _: object) -> Stages:
    lowercase, strips_accents = bool(config.get("do_lower_case", True)), config.get("strip_accents")
    splits_cjk = config.get("tokenize_chinese_chars", True)
    normalizer = BertNormalizer(
        True, splits_cjk, lowercase if strips_accents is None else strips_accents, lowercase
    )
    return Stages([normalizer], BERT_SPLIT, [WordPieceDecoder()])


def define_byte_level_stages(
    *preceding_steps: PreTokenizer, nfc: bool = False, use_regex: bool = True
) -> Any:
    def build_stages(config: Json, _: object) -> Stages:
        byte_level = ByteLevel(bool(config.get("add_prefix_space")), use_regex)
        return Stages(include_if(nfc, NFC), [*preceding_steps, byte_level], [ByteLevelDecoder()])

    return build_stages


def build_clip_stages(*_: object) -> Stages:
    word_pattern = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
    split = SplitByPattern(
        rf"<\|startoftext\|>|<\|endoftext\|>|{word_pattern}", "Removed", invert=True
    )
    return Stages(
        [NFC, Replace(r"\s+", " ", is_regex=True), Lowercase()],
        [split, ByteLevel()],
        CLIP_DECODERS,
    )


def build_metaspace_stages(
    normalizers: Iterable[Normalizer], *preceding_steps: PreTokenizer, scheme: str = "always"
) -> Stages:
    decoder = MetaspaceDecoder(SPACE_SYMBOL, scheme != "never")
    return Stages(normalizers, [*preceding_steps, Metaspace(SPACE_SYMBOL, scheme)], [decoder])


def build_xlm_roberta_stages(config: Json, normalizers: Iterable[Normalizer]) -> Stages:
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    return build_metaspace_stages(normalizers, WHITESPACE_SPLIT, scheme=scheme)


def build_albert_normalizers(
    config: Json, charsmap: Iterable[Normalizer], strips_accents: bool
) -> list[Normalizer]:
    return [
        *(Replace(quote, '"') for quote in ("``", "''")),
        *include_if(strips_accents, UnicodeNormalization("NFKD"), StripAccents()),
        *include_if(config.get("do_lower_case"), Lowercase()),
        *charsmap,
    ]


def build_albert_stages(config: Json, charsmap: tuple[Normalizer, ...]) -> Stages:
    return build_xlm_roberta_stages(
        config, build_albert_normalizers(config, charsmap, not config.get("keep_accents"))
    )


def build_deberta_v2_stages(config: Json, charsmap: tuple[Normalizer, ...]) -> Stages:
    fallback_normalizers = [Replace(r"\s{2,}|[\n\r\t]", " ", is_regex=True), NFC, STRIP_END]
    normalizers = [*charsmap, STRIP_END, COLLAPSE_SPACES] if charsmap else fallback_normalizers
    return build_metaspace_stages(
        [*include_if(config.get("do_lower_case"), Lowercase()), *normalizers],
        *include_if(config.get("split_by_punct"), SplitAtClass("punctuation")),
        scheme="always" if config.get("add_prefix_space", True) else "first",
    )


def build_llama_stages(config: Json, _: object) -> Stages:
    has_prefix = config.get("add_prefix_space") is not False
    scheme = "never" if not has_prefix else "always" if config.get("legacy") else "first"
    decoders = [*FALLBACK_DECODERS, *include_if(has_prefix, StripDecoder(" ", start=1))]
    return Stages([], [Metaspace(SPACE_SYMBOL, scheme, split=False)], decoders)
