"""Reads directories of pretrained models' files, with and without a tokenizer.json."""

import gc
import json
import shutil

import pytest
import sentencepiece
import transformers

import keras_tok
from keras_tok.spec import byte_alphabet
from tests import models
from tests.formats.comparison import encode_with_reference
from tests.harness import convert_to_python
from tests.texts import SENTENCES

pytestmark = pytest.mark.usefixtures("eager_execution")

CONFIGS = ["tokenizer_config.json", "config.json"]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("bert", ["vocab.txt", *CONFIGS]),
        ("bert", ["vocab.txt"]),
        ("bert-cased", ["vocab.txt"]),
        ("gpt2", ["vocab.json", "merges.txt"]),
        ("t5", ["spiece.model", *CONFIGS]),
        ("xlm-r", ["sentencepiece.bpe.model", *CONFIGS]),
    ],
)
@pytest.mark.hub
def test_vocabulary_files_match_tokenizer_json(name, files, tmp_path):
    for file in files:
        shutil.copy(models.download_hub_file(name, file), tmp_path / file)
    tokenizer = keras_tok.from_pretrained(tmp_path, special_tokens_in_strings=True)
    reference = models.load_reference(name)
    special_tokens = [token.content for token in reference.get_added_tokens_decoder().values()]
    texts = [*SENTENCES, *(f"Tea {token} hot{token}." for token in special_tokens)]
    assert tokenizer(texts) == encode_with_reference(reference, texts)
    preprocessor = keras_tok.PairPreprocessor(
        tokenizer, None, features=["token_ids", "segment_ids"]
    )
    features, pair = convert_to_python(preprocessor(("a", "b"))), reference.encode("a", "b")
    assert (features["token_ids"], features["segment_ids"]) == (pair.ids, pair.type_ids)


def test_deberta_v3_directory_matches_sentencepiece(tmp_path):
    pieces = {
        "pad_piece": "[PAD]",
        "bos_piece": "[CLS]",
        "eos_piece": "[SEP]",
        "unk_piece": "[UNK]",
    }
    proto = models.train_proto(600, pad_id=0, unk_id=3, **pieces)
    (tmp_path / "spm.model").write_bytes(proto)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    (tmp_path / "config.json").write_text('{"model_type": "deberta-v2"}')
    tokenizer = keras_tok.from_pretrained(tmp_path, special_tokens_in_strings=True)
    encode = sentencepiece.SentencePieceProcessor(model_proto=proto).encode

    assert (tokenizer.pad_token_id, tokenizer.start_token_id, tokenizer.end_token_id) == (0, 1, 2)
    assert tokenizer.mask_token_id == 600
    assert tokenizer(SENTENCES[:-2]) == encode(SENTENCES[:-2])
    assert tokenizer(["The [MASK]. is"]) == [[*encode("The"), 600, *encode(". is")]]
    assert tokenizer.detokenize(tokenizer("The [MASK] is")) == "The [MASK] is"


def test_added_tokens_are_read_from_config(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "Ġ": 1, "<": 2, ">": 3, "s": 4}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    added = {"5": {"content": "<s>", "special": True}, "6": {"content": "<a>", "lstrip": True}}
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added, "bos_token": None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = keras_tok.from_pretrained(tmp_path)
    assert tokenizer(["a <a><s>"]) == [[0, 6, 2, 4, 3]]
    assert tokenizer.start_token_id is None


def test_unsupported_tokenizer_class_raises(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(ValueError, match="BertJapaneseTokenizer"):
        keras_tok.from_pretrained(tmp_path)


@pytest.mark.parametrize("enabled", [True, False])
def test_failed_load_restores_garbage_collector_state(enabled, tmp_path, request):
    (tmp_path / "tokenizer.json").write_text("{")
    request.addfinalizer(gc.enable)
    (gc.enable if enabled else gc.disable)()
    with pytest.raises(ValueError, match="truncated"):
        keras_tok.from_pretrained(tmp_path)
    assert gc.isenabled() == enabled


def write_model_directory(path, name, files, **configs):
    """Copies `files` of the pretrained model `name`, and writes each config as a JSON file."""
    for file in files:
        shutil.copy(models.download_hub_file(name, file), path / file)
    for stem, content in configs.items():
        (path / f"{stem}.json").write_text(json.dumps(content))
    return path


THINK_TOKEN_CONFIG = {"added_tokens_decoder": {"50257": {"content": "<think>"}}}


@pytest.mark.parametrize(
    ("name", "configs", "text", "ids"),
    [
        ("gpt2", {"tokenizer_config": THINK_TOKEN_CONFIG}, "<think>hi", [50257, 5303]),
        ("gpt2", {"added_tokens": {"<think>": 50257}}, "<think>hi", [50257, 5303]),
        ("roberta", {"tokenizer_config": {"add_prefix_space": True}}, "Tea", [16577]),
        ("bert", {"tokenizer_config": {"do_lower_case": False}}, "Tea", [100]),
    ],
)
@pytest.mark.hub
def test_configs_override_tokenizer_json(name, configs, text, ids, tmp_path):
    write_model_directory(tmp_path, name, ["tokenizer.json", "config.json"], **configs)
    assert keras_tok.from_pretrained(tmp_path)(text) == ids


@pytest.mark.hub
def test_class_in_config_json_overrides_model_type(tmp_path):
    config = {"model_type": "bert", "tokenizer_class": "XLMRobertaTokenizer"}
    tokenizer = keras_tok.from_pretrained(
        write_model_directory(tmp_path, "xlm-r", ["sentencepiece.bpe.model"], config=config)
    )
    features = keras_tok.TextPreprocessor(tokenizer, None)("Hello world")
    assert convert_to_python(features["token_ids"]) == [0, 35378, 8999, 2]


@pytest.mark.hub
def test_special_tokens_and_padding_side_are_read_from_configs(tmp_path):
    config = {"eos_token": "</s>", "sep_token": "<mask>", "pad_token": None, "padding_side": "left"}
    write_model_directory(
        tmp_path,
        "roberta",
        ["tokenizer.json"],
        tokenizer_config=config,
        special_tokens_map={"pad_token": "<unk>"},
    )
    tokenizer = keras_tok.from_pretrained(tmp_path)
    features, _, _ = keras_tok.CausalLMPreprocessor(tokenizer, 4)("Tea")
    assert convert_to_python(features["token_ids"]) == [3, 0, 45866, 2]
    assert tokenizer.sep_token_id == 50264


def test_clip_directory_matches_transformers(tmp_path):
    letters = list(byte_alphabet.ALPHABET)
    tokens = [
        *letters,
        *(c + "</w>" for c in letters),
        "te",
        "tea</w>",
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    write_model_directory(
        tmp_path,
        None,
        [],
        vocab={t: i for i, t in enumerate(tokens)},
        config={"model_type": "clip"},
    )
    (tmp_path / "merges.txt").write_text("#version: 0.2\nt e\nte a</w>\n")
    tokenizer = keras_tok.from_pretrained(tmp_path)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids = tokenizer(["Tea,  teas é", *SENTENCES])
    assert ids == reference(["Tea,  teas é", *SENTENCES], add_special_tokens=False)["input_ids"]
    assert tokenizer.detokenize(ids[0]) == reference.decode(ids[0]) == "tea , teas é"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.model", "x", r"SentencePieceTokenizer\(path\)"),
        ("vocab.txt", "[UNK]", r"WordPieceTokenizer\(path\)"),
        (
            "tokenizer.json",
            '{"class_name": "Tokenizer", "config": {"word_index": "{}"}}',
            "TextVectorization",
        ),
    ],
)
def test_unsupported_file_error_names_class_that_reads_it(name, content, message, tmp_path):
    with pytest.raises(FileNotFoundError):
        keras_tok.from_pretrained(name)
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        keras_tok.from_pretrained(tmp_path / name)


def test_unmerged_tokens_are_accepted_only_before_last_merge(tmp_path):
    pairs = [first + second for first in "abcd" for second in "abcd"]
    (tmp_path / "vocab.json").write_text(
        json.dumps({t: i for i, t in enumerate([*"abcd", *pairs])})
    )
    (tmp_path / "merges.txt").write_text("d d\n")
    assert keras_tok.from_pretrained(tmp_path).token_to_id("dd") == 19
    (tmp_path / "merges.txt").write_text("a a\n")
    with pytest.raises(ValueError, match="no merge for 15 tokens"):
        keras_tok.from_pretrained(tmp_path)
