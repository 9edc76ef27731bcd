"""Seeded random model directories: small trained vocabularies with varied classes and configs."""

import functools
import json
import random

import tokenizers
from tokenizers import processors

from tests import models
from tests.formats.charsmaps import train_small_proto

BERT_PIECES = {
    "pad_piece": "[PAD]",
    "bos_piece": "[CLS]",
    "eos_piece": "[SEP]",
    "unk_piece": "[UNK]",
}
PROTO_OPTIONS = {
    "plain": {},
    "t5": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    "albert": {
        "pad_id": 0,
        "unk_id": 1,
        "bos_id": -1,
        "eos_id": -1,
        "control_symbols": "[CLS],[SEP],[MASK]",
    },
    "deberta": {"pad_id": 0, "unk_id": 3, **BERT_PIECES},
    "xlnet": {"control_symbols": "<cls>,<sep>,<pad>,<mask>,<eod>", "user_defined_symbols": "<eop>"},
    "bpe": {"model_type": "bpe"},
    "llama": {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    },
}
# Each entry is (vocabulary type, proto file name, tokenizer classes, model types).
FAMILIES = [
    (
        "word_piece",
        None,
        ["Bert", "DistilBert", "MPNet", "Electra"],
        ["bert", "distilbert", "mpnet"],
    ),
    ("byte_pair", None, ["GPT2", "Roberta", "Bart", "Deberta"], ["gpt2", "roberta", "opt", "bart"]),
    ("byte_pair", None, ["Qwen2", "GPTNeoX", "Cohere"], ["qwen2", "qwen3", "gpt_neox"]),
    ("clip", None, ["CLIP"], ["clip"]),
    ("t5", "spiece.model", ["T5"], ["t5", "mt5"]),
    ("albert", "spiece.model", ["Albert"], ["albert"]),
    ("xlnet", "spiece.model", ["XLNet"], ["xlnet"]),
    ("deberta", "spm.model", ["DebertaV2"], ["deberta-v2"]),
    ("plain", "sentencepiece.bpe.model", ["XLMRoberta", "Camembert"], ["xlm-roberta", "camembert"]),
    ("plain", "sentencepiece.bpe.model", ["MBart", "MBart50"], ["mbart"]),
    ("bpe", "sentencepiece.bpe.model", ["Nllb"], ["nllb-moe"]),
    ("llama", "tokenizer.model", ["Llama"], ["llama", "mistral"]),
    (None, None, ["ByT5"], ["t5"]),
]
FLAGS = ["do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "legacy"]
FLAGS += ["add_bos_token", "add_eos_token", "keep_accents", "split_by_punct", "legacy_behaviour"]
NEW_TOKENS = ["<think>", "<|tool|>", "covid"]
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


@functools.cache
def _build_tokenizer_json(vocabulary_type):
    """Returns a tokenizer.json whose stages differ from those that a class would build."""
    model = models.train_reference_model(vocabulary_type)
    if vocabulary_type == "word_piece":
        tokenizer = tokenizers.BertWordPieceTokenizer(model["vocab"], lowercase=False)
    else:
        tokenizer = tokenizers.ByteLevelBPETokenizer(
            model["vocab"], list(map(tuple, model["merges"]))
        )
        tokenizer.add_special_tokens(["<s>", "</s>"])
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", "<s> $A $B:1", [("<s>", 0)]
        )
    return tokenizer.to_str()


def _write_vocabulary(directory, generator, vocabulary_type, proto_file, text):
    if proto_file:
        (directory / proto_file).write_bytes(
            train_small_proto(text, 500, **PROTO_OPTIONS[vocabulary_type])
        )
    elif vocabulary_type and vocabulary_type != "clip" and generator.random() < 0.5:
        (directory / "tokenizer.json").write_text(_build_tokenizer_json(vocabulary_type), "utf-8")
    elif vocabulary_type == "word_piece":
        ids = models.train_reference_model(vocabulary_type)["vocab"]
        (directory / "vocab.txt").write_text("\n".join(sorted(ids, key=ids.get)), "utf-8")
    elif vocabulary_type:
        model = models.train_reference_model(vocabulary_type)
        (directory / "vocab.json").write_text(json.dumps(model["vocab"]))
        merges = "\n".join(["#version: 0.2", *map(" ".join, model["merges"])])
        (directory / "merges.txt").write_text(merges, "utf-8")


def write_random_directory(directory, seed, text):
    """Writes a model's files. A proto keeps the normalization rules that `text` can match."""
    generator = random.Random(seed)
    vocabulary_type, proto_file, classes, model_types = generator.choice([*FAMILIES, *FAMILIES[:3]])
    _write_vocabulary(directory, generator, vocabulary_type, proto_file, text)

    def generate_token(content, **fields):
        flags = ("lstrip", "rstrip", "normalized")
        return {"content": content, **{flag: generator.random() < 0.3 for flag in flags}, **fields}

    config = {flag: generator.random() < 0.5 for flag in generator.sample(FLAGS, 3)}
    model_config, special_tokens_map, files = {"model_type": generator.choice(model_types)}, {}, {}
    if generator.random() < 0.8 or not vocabulary_type:
        suffixes = ["", "Fast"] if vocabulary_type else [""]
        name = f"{generator.choice(classes)}Tokenizer{generator.choice(suffixes)}"
        generator.choice([config, config, model_config])["tokenizer_class"] = name
    if (directory / "tokenizer.json").exists() and generator.random() < 0.3:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    for key, content in generator.sample(
        [("pad", "<p>"), ("sep", "[SEP]"), ("mask", "<m>"), ("image", "<i>")], 2
    ):
        if generator.random() < 0.3 and vocabulary_type:
            config[f"{key}_token"] = generator.choice(
                [content, generate_token(content, __type="AddedToken")]
            )
        elif generator.random() < 0.3 and key != "image" and vocabulary_type:
            special_tokens_map[f"{key}_token"] = generator.choice(
                [content, generate_token(content)]
            )
    if generator.random() < 0.2 and "T5" not in classes[0]:
        generator.choice([config, special_tokens_map])["additional_special_tokens"] = ["<a>", "<b>"]
    if vocabulary_type == "bpe":
        config["additional_special_tokens"] = ["deu_Latn", "eng_Latn"]
    new_tokens = dict(
        enumerate(
            generator.sample(NEW_TOKENS, generator.randint(0, 2) if vocabulary_type else 0), 5000
        )
    )
    if generator.random() < 0.5 and vocabulary_type:
        config["added_tokens_decoder"] = {
            i: generate_token(t, special=generator.random() < 0.5) for i, t in new_tokens.items()
        }
    elif new_tokens:
        files["added_tokens.json"] = {content: i for i, content in new_tokens.items()}
    if generator.random() < 0.3:
        config["padding_side"] = generator.choice(["left", "right"])
    if generator.random() < 0.3:
        config["chat_template"] = TEMPLATE
    elif generator.random() < 0.3:
        (directory / "chat_template.jinja").write_text(TEMPLATE)
    files |= {"tokenizer_config.json": config, "config.json": model_config}
    for name, content in (
        files | ({"special_tokens_map.json": special_tokens_map} if special_tokens_map else {})
    ).items():
        (directory / name).write_text(json.dumps(content))
