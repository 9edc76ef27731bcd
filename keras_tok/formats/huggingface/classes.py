"""Describes the tokenizer classes of transformers 5 as data.

Such a class reads only the vocabulary from a model's files. It builds the other stages from the
options in tokenizer_config.json.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any

from keras_tok.formats.huggingface.tokenizer_json.components import Json, Stages
from keras_tok.formats.huggingface.tokenizer_json.pipelines import (
    COLLAPSE_SPACES,
    FALLBACK_DECODERS,
    QWEN2,
    QWEN3_5,
    STRIP_END,
    build_albert_normalizers,
    build_albert_stages,
    build_bert_stages,
    build_clip_stages,
    build_deberta_v2_stages,
    build_llama_stages,
    build_metaspace_stages,
    build_xlm_roberta_stages,
    define_byte_level_stages,
    include_if,
)
from keras_tok.spec import SPACE_SYMBOL
from keras_tok.spec.decoders import ByteLevelDecoder
from keras_tok.spec.normalizers import SPACES_TO_SYMBOLS, Normalizer, Replace
from keras_tok.spec.pre_tokenizers import WHITESPACE_SPLIT, ByteLevel, SplitAtClass


@dataclasses.dataclass(frozen=True)
class TokenizerClass:
    model: Json  # The model's entry of a tokenizer.json, without its vocabulary.
    # Receives the config with its defaults, and the model's `Precompiled` normalizer if any.
    stages: Callable[[Json, tuple[Normalizer, ...]], Stages]
    defaults: Json
    # Returns templates over "A", "B" and token names: for a text, a pair and optionally a target.
    # If it is None, the template of tokenizer.json applies.
    templates: Callable[[Json], tuple[str, ...]] | None = None
    # Whether the template of tokenizer.json, or `add_bos_token`, overrides `templates`.
    templates_are_overridable: bool = False
    trims_offsets: bool = False
    # By config key, the default flags of a token that the config has as a plain string.
    token_flags: Json = dataclasses.field(default_factory=dict)
    resets_special_tokens: bool = False  # Whether special tokens lose their flags.
    special_tokens: Callable[[Json], Iterable[str]] = lambda config: ()
    # Whether additional special tokens in the config or the proto override `special_tokens`.
    special_tokens_are_overridable: bool = False
    # Returns (leading tokens, index of the first proto piece to keep, trailing tokens).
    id_remapping: Callable[[Json], tuple[Sequence[str], int, Sequence[str]]] | None = None


@functools.cache
def load_auto_tables() -> dict[str, Any]:
    """Loads auto_tokenizer.json, which tools/make_transformers_tables.py generates."""
    return json.loads(resources.files(__package__).joinpath("auto_tokenizer.json").read_bytes())


def _build_token_config(**tokens: str) -> dict[str, str]:
    return {f"{name}_token": token for name, token in tokens.items()}


def _define_fixed_templates(*templates: str) -> Callable[[Json], tuple[str, ...]]:
    return lambda config: templates


def _build_whisper_templates(config: Json) -> tuple[str, ...]:
    language = (config.get("language") or "").lower()
    language = load_auto_tables()["whisper_languages"].get(language, language)
    names = ["startoftranscript", language, config.get("task")]
    names += include_if(not config.get("predict_timestamps"), "notimestamps")
    start = " ".join(f"<|{name}|>" for name in names if name)
    return f"{start} A eos", f"{start} A B:1 eos:1"


def _define_language_templates(code_is_first: bool | None) -> Callable[[Json], tuple[str, ...]]:
    def build_templates(config: Json) -> tuple[str, ...]:
        is_first = not config.get("legacy_behaviour") if code_is_first is None else code_is_first
        template = "{code} {texts} eos" if is_first else "{texts} eos {code}"
        source, target = config["src_lang"], config.get("tgt_lang")
        return (
            template.format(code=source, texts="A"),
            template.format(code=source, texts="A B"),
            template.format(code=target, texts="A") if target else "",
        )

    return build_templates


def _define_language_codes(name: str) -> Callable[[Json], list[str]]:
    return lambda config: load_auto_tables()[f"{name}_languages"]


def _define_fairseq_remapping(trailing_tokens: Callable[[Json], Sequence[str]] | None) -> Any:
    """Replaces the proto's 3 special tokens with 4, then appends `trailing_tokens` and the mask."""
    return lambda config: (
        ["<s>", config["pad_token"], config["eos_token"], config["unk_token"]],
        3,
        [*trailing_tokens(config), config["mask_token"]] if trailing_tokens else [],
    )


def _list_sentinels(config: Json) -> list[str]:
    return [f"<extra_id_{index}>" for index in range(config["extra_ids"])]


_WORD_PIECE = {
    "type": "WordPiece",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
}
_BPE, _UNIGRAM = {"type": "BPE"}, {"type": "Unigram"}
_WITH_UNKNOWN = {"unk_token": "unk"}  # The model uses the config's unknown token.
_FALLBACK_BPE = _BPE | {"fuse_unk": True, "byte_fallback": True}

_BERT_TOKENS = _build_token_config(
    unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"
)
_DEBERTA_TOKENS = _BERT_TOKENS | _build_token_config(bos="[CLS]", eos="[SEP]")
_LLAMA_TOKENS = _build_token_config(bos="<s>", eos="</s>", unk="<unk>")
_ROBERTA_TOKENS = _LLAMA_TOKENS | _build_token_config(
    sep="</s>", cls="<s>", pad="<pad>", mask="<mask>"
)
_END_OF_TEXT = "<|endoftext|>"
_GPT2_TOKENS, _QWEN_TOKENS = (
    _build_token_config(bos=_END_OF_TEXT, eos=_END_OF_TEXT, unk=_END_OF_TEXT),
    _build_token_config(eos=_END_OF_TEXT, unk=_END_OF_TEXT, pad=_END_OF_TEXT),
)
_LSTRIP_MASK = {"mask_token": {"lstrip": True}}
_LEFT_PADDING = {"padding_side": "left"}

_BERT_TEMPLATES = _define_fixed_templates("cls A sep", "cls A sep B:1 sep:1")
_ROBERTA_TEMPLATES = _define_fixed_templates("cls A sep", "cls A sep sep B sep")
_XLM_ROBERTA_TEMPLATES = _define_fixed_templates("bos A eos", "bos A eos eos B eos")

_BERT = TokenizerClass(
    _WORD_PIECE | _WITH_UNKNOWN, build_bert_stages, _BERT_TOKENS, _BERT_TEMPLATES
)
_ROBERTA = TokenizerClass(
    _BPE, define_byte_level_stages(), _ROBERTA_TOKENS, _ROBERTA_TEMPLATES, trims_offsets=True
)
CLASSES = {
    **dict.fromkeys(
        ["Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert"], _BERT
    ),
    **dict.fromkeys(["DPRQuestionEncoder", "DPRContextEncoder", "Lxmert"], _BERT),
    **dict.fromkeys(["Roberta", "Bart", "Longformer", "LED", "Mvp"], _ROBERTA),
    "MPNet": TokenizerClass(
        _WORD_PIECE | _WITH_UNKNOWN,
        build_bert_stages,
        _ROBERTA_TOKENS | _build_token_config(unk="[UNK]"),
        _ROBERTA_TEMPLATES,
        trims_offsets=True,
        token_flags=_LSTRIP_MASK,
    ),
    "GPT2": TokenizerClass(_BPE, define_byte_level_stages(), _GPT2_TOKENS),
    "GPTNeoX": TokenizerClass(
        _BPE,
        define_byte_level_stages(nfc=True),
        _GPT2_TOKENS | _build_token_config(pad="<|padding|>"),
        lambda config: (),
    ),
    "Deberta": TokenizerClass(
        _BPE, define_byte_level_stages(), _DEBERTA_TOKENS, _ROBERTA_TEMPLATES
    ),
    "Whisper": TokenizerClass(
        _BPE, define_byte_level_stages(), _GPT2_TOKENS, _build_whisper_templates
    ),
    "Qwen2": TokenizerClass(
        _BPE,
        define_byte_level_stages(QWEN2, nfc=True, use_regex=False),
        _QWEN_TOKENS,
        resets_special_tokens=True,
    ),
    "Qwen3_5": TokenizerClass(
        _BPE, define_byte_level_stages(QWEN3_5, nfc=True, use_regex=False), _QWEN_TOKENS
    ),
    "Cohere": TokenizerClass(
        _BPE,
        define_byte_level_stages(SplitAtClass("digit"), nfc=True),
        _build_token_config(
            bos="<BOS_TOKEN>", eos="<|END_OF_TURN_TOKEN|>", unk="<UNK>", pad="<PAD>"
        )
        | _build_token_config(cls="<CLS>", sep="<SEP>", mask="<MASK_TOKEN>")
        | _LEFT_PADDING,
    ),
    "CLIP": TokenizerClass(
        _BPE | _WITH_UNKNOWN | {"end_of_word_suffix": "</w>"},
        build_clip_stages,
        _QWEN_TOKENS | _build_token_config(bos="<|startoftext|>"),
        _XLM_ROBERTA_TEMPLATES,
    ),
    "Llama": TokenizerClass(_FALLBACK_BPE, build_llama_stages, _LLAMA_TOKENS | _LEFT_PADDING),
    "Gemma": TokenizerClass(
        _FALLBACK_BPE | _WITH_UNKNOWN,
        lambda *_: Stages([SPACES_TO_SYMBOLS], [], FALLBACK_DECODERS),
        _build_token_config(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
        | _LEFT_PADDING,
    ),
    "T5": TokenizerClass(
        _UNIGRAM | {"unk_id": 2},
        lambda config, charsmap: build_metaspace_stages(charsmap, WHITESPACE_SPLIT),
        _build_token_config(eos="</s>", unk="<unk>", pad="<pad>") | {"extra_ids": 100},
        _define_fixed_templates("A eos", "A eos B eos"),
        special_tokens=_list_sentinels,
        id_remapping=lambda config: ([], 0, _list_sentinels(config)[::-1]),
    ),
    "Albert": TokenizerClass(
        _UNIGRAM | {"unk_id": 1},
        build_albert_stages,
        _DEBERTA_TOKENS | _build_token_config(unk="<unk>", pad="<pad>") | {"do_lower_case": True},
        _BERT_TEMPLATES,
        templates_are_overridable=True,
    ),
    "XLNet": TokenizerClass(
        _UNIGRAM | {"unk_id": 0},
        lambda config, charsmap: build_metaspace_stages(
            build_albert_normalizers(config, charsmap, True), WHITESPACE_SPLIT
        ),
        _ROBERTA_TOKENS | _build_token_config(sep="<sep>", cls="<cls>") | _LEFT_PADDING,
        _define_fixed_templates("A sep cls:2", "A sep B:1 sep:1 cls:2"),
        special_tokens=lambda config: ["<eop>", "<eod>"],
        special_tokens_are_overridable=True,
    ),
    "DebertaV2": TokenizerClass(
        _UNIGRAM, build_deberta_v2_stages, _DEBERTA_TOKENS, _BERT_TEMPLATES
    ),
    "XLMRoberta": TokenizerClass(
        _UNIGRAM | {"unk_id": 3},
        build_xlm_roberta_stages,
        _ROBERTA_TOKENS,
        _XLM_ROBERTA_TEMPLATES,
        id_remapping=_define_fairseq_remapping(lambda config: []),
    ),
    "Camembert": TokenizerClass(
        _UNIGRAM,
        build_xlm_roberta_stages,
        _ROBERTA_TOKENS,
        _XLM_ROBERTA_TEMPLATES,
        token_flags=_LSTRIP_MASK,
        special_tokens=lambda config: ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"],
        special_tokens_are_overridable=True,
        id_remapping=lambda config: (
            ["<s>NOTUSED", config["pad_token"], "</s>NOTUSED", config["unk_token"], "<unk>NOTUSED"],
            1,
            [config["mask_token"]],
        ),
    ),
    "MBart": TokenizerClass(
        _UNIGRAM | {"unk_id": 3},
        lambda config, charsmap: build_metaspace_stages(
            [*charsmap, STRIP_END, Replace(" {2,}", SPACE_SYMBOL, is_regex=True)], WHITESPACE_SPLIT
        ),
        _ROBERTA_TOKENS | {"src_lang": "en_XX"},
        _define_language_templates(code_is_first=False),
        token_flags=_LSTRIP_MASK,
        special_tokens=_define_language_codes("mbart"),
        id_remapping=_define_fairseq_remapping(_define_language_codes("mbart")),
    ),
    "MBart50": TokenizerClass(
        _UNIGRAM | {"unk_id": 3},
        lambda config, charsmap: build_metaspace_stages([*charsmap, STRIP_END, COLLAPSE_SPACES]),
        _ROBERTA_TOKENS | {"bos_token": None, "src_lang": "en_XX"},
        _define_language_templates(code_is_first=True),
        token_flags=_LSTRIP_MASK,
        special_tokens=_define_language_codes("mbart50"),
        id_remapping=_define_fairseq_remapping(_define_language_codes("mbart50")),
    ),
    "Nllb": TokenizerClass(
        _BPE | _WITH_UNKNOWN | {"fuse_unk": True},
        lambda config, charsmap: build_metaspace_stages(
            [*charsmap, *include_if(charsmap, COLLAPSE_SPACES)]
        ),
        _ROBERTA_TOKENS | {"src_lang": "eng_Latn"},
        _define_language_templates(code_is_first=None),
        token_flags={"mask_token": {"lstrip": True, "normalized": True}},
        special_tokens=_define_language_codes("nllb"),
        special_tokens_are_overridable=True,
        id_remapping=_define_fairseq_remapping(None),
    ),
    "ByT5": TokenizerClass(
        _BPE,
        lambda *_: Stages([], [ByteLevel(use_regex=False)], [ByteLevelDecoder()]),
        _build_token_config(pad="<pad>", eos="</s>", unk="<unk>") | {"extra_ids": 125},
        _define_fixed_templates("A eos", "A eos B eos"),
        token_flags={
            f"{name}_token": {"lstrip": True, "rstrip": True} for name in ("pad", "eos", "unk")
        },
        special_tokens=_list_sentinels,
    ),
}
