"""A corrupt file raises a `ValueError` with its path, or gives the same ids as its reference.

Set FUZZ_ROUNDS for a longer run.
"""

import base64
import functools
import json
import os
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tiktoken
import tokenizers

import keras_tok
from keras_tok.ops.core.proto_schema import ModelProto
from keras_tok.spec.split_patterns import PATTERNS_BY_NAME
from tests import models
from tests.formats.charsmaps import build_small_charsmap, compile_charsmap, train_small_proto
from tests.formats.comparison import encode_with_reference
from tests.formats.corruption import corrupt_bytes, corrupt_json
from tests.harness import convert_to_python

pytestmark = pytest.mark.usefixtures("eager_execution")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "15"))
# They contain no long run of one character, whose segmentations would have equal scores.
TEXTS = [
    "The  Value's 12 naïve ﬁles, ``東京''\n😀 ",
    " a[MASK] <mask> b",
    "",
    'The "assert" statement raises an exception if its expression is false, and is else ignored.',
]


def load_cases(load, cases):
    """Yields (case, description, tokenizer) for each case that loads. Some cases must fail."""
    error_count = 0
    for case, description, expected_source in cases:
        try:
            tokenizer = load(case)
        except ValueError as error:
            assert expected_source in str(error), description
            error_count += 1
        except Exception as error:
            raise AssertionError(f"{description} raised {error!r}") from error
        else:
            yield case, description, tokenizer
    assert error_count


def write_cases(path, contents):
    """Writes each (bytes, description) to `path`, and yields it as a case for `load_cases`."""
    for data, description in contents:
        path.write_bytes(data)
        yield path, description, str(path.parent)


def generate_byte_mutations(data, start=0):
    for seed in range(ROUNDS):
        yield corrupt_bytes(data, random.Random(seed), start), f"seed {seed}"


def generate_json_mutations(value):
    for seed in range(ROUNDS):
        corrupted, description = corrupt_json(value, random.Random(seed))
        yield json.dumps(corrupted).encode(), description


def build_tokenizer(tokenizer_type):
    if tokenizer_type == "sentence_piece":
        proto = train_small_proto("".join(TEXTS))
        return keras_tok.SentencePieceTokenizer(proto, mask_token="[MASK]")
    return models.get_tiny_tokenizer(tokenizer_type)


def build_small_tokenizer_json(name):
    """Returns a pretrained model's tokenizer.json, with a small trained vocabulary."""
    tokenizer_json = json.loads(Path(models.download_hub_file(name)).read_bytes())
    tokenizer_json |= {"truncation": None, "padding": None}
    special_tokens = [token["content"] for token in tokenizer_json["added_tokens"]][:5]
    options = {"vocab_size": 330, "special_tokens": special_tokens, "show_progress": False}
    if "merges" in tokenizer_json["model"]:
        tokenizer_json["model"] |= {"vocab": {}, "merges": []}
        reference = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json | {"added_tokens": []}))
        alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
        trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, **options)
        reference.train_from_iterator(models.ENGLISH[:100], trainer)
        tokenizer_json["model"] = json.loads(reference.to_str())["model"]
    elif "max_input_chars_per_word" in tokenizer_json["model"]:
        tokenizer_json["model"]["vocab"] = {
            token: i for i, token in enumerate([*special_tokens, *list_word_pieces()[5:]])
        }
    else:
        proto = ModelProto.FromString(models.train_proto())
        pieces = [[piece.piece, piece.score] for piece in proto.pieces[3:]]
        tokenizer_json["model"]["vocab"] = [[token, 0.0] for token in special_tokens] + pieces
        charsmap = base64.b64encode(build_small_charsmap("".join(TEXTS))).decode()
        for step in tokenizer_json["normalizer"]["normalizers"]:
            if step["type"] == "Precompiled":
                step["precompiled_charsmap"] = charsmap
    tokenizer_json["added_tokens"] = [
        t | {"id": i} for i, t in enumerate(tokenizer_json["added_tokens"][:5])
    ]
    for token in tokenizer_json["post_processor"].get("special_tokens", {}).values():
        token["ids"] = [special_tokens.index(token["id"])]
    return tokenizer_json


def list_word_pieces():
    letters = "abcdefghijklmnopqrstuvwxyz12,'"
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return [*special_tokens, "the", "value", "##es", "東", *letters, *(f"##{c}" for c in letters)]


@pytest.mark.parametrize("name", ["bert", "roberta", "albert"])
@pytest.mark.hub
def test_fuzzed_tokenizer_json_matches_reference_or_raises(name, tmp_path):
    tokenizer_json = build_small_tokenizer_json(name)
    original_ids = encode_with_reference(
        tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json)), TEXTS
    )
    load = functools.partial(keras_tok.from_pretrained, special_tokens_in_strings=True)
    cases = write_cases(tmp_path / "tokenizer.json", generate_json_mutations(tokenizer_json))
    for path, description, tokenizer in load_cases(load, cases):
        try:
            expected = encode_with_reference(tokenizers.Tokenizer.from_file(str(path)), TEXTS)
        except BaseException:  # A panic in the reference is not an `Exception`.
            expected = original_ids  # The corruption must then be in a field that affects no id.
        assert tokenizer(TEXTS) == expected, description
        tokenizer.detokenize(expected)


def test_fuzzed_tokenizer_config_keeps_ids_or_raises(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(list_word_pieces()), "utf-8")
    mask = {"content": "[MASK]", "lstrip": False, "normalized": False, "special": True}
    config = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": True,
        "strip_accents": False,
        "tokenize_chinese_chars": True,
        "unk_token": "[UNK]",
        "mask_token": mask,
        "added_tokens_decoder": {"4": mask},
        "additional_special_tokens": ["<x>"],
        "extra_ids": 0,
    }
    cases = write_cases(tmp_path / "tokenizer_config.json", generate_json_mutations(config))
    for _, description, tokenizer in load_cases(
        lambda _: keras_tok.from_pretrained(tmp_path), cases
    ):
        assert tokenizer(["the value 東"]) == [[5, 6, 8]], description  # No option changes these.


def test_fuzzed_vocab_txt_matches_reference_or_raises(tmp_path):
    cases = write_cases(
        tmp_path / "vocab.txt", generate_byte_mutations("\n".join(list_word_pieces()).encode())
    )
    for path, description, tokenizer in load_cases(
        functools.partial(keras_tok.WordPieceTokenizer, lowercase=False), cases
    ):
        reference = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(path)))
        reference.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
        reference.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        assert tokenizer(TEXTS) == encode_with_reference(reference, TEXTS), description


@pytest.mark.parametrize("file_name", ["vocab.json", "merges.txt"])
def test_fuzzed_vocab_json_or_merges_match_reference_or_raise(file_name, tmp_path):
    model = models.train_reference_model("byte_pair")
    files = tmp_path / "vocab.json", tmp_path / "merges.txt"
    files[0].write_text(json.dumps(model["vocab"], ensure_ascii=False), "utf-8")
    files[1].write_text("\n".join(map(" ".join, model["merges"])), "utf-8")
    cases = write_cases(
        tmp_path / file_name, generate_byte_mutations((tmp_path / file_name).read_bytes())
    )
    for _, description, tokenizer in load_cases(
        lambda _: keras_tok.BytePairTokenizer(*files), cases
    ):
        reference = tokenizers.ByteLevelBPETokenizer(*map(str, files))
        assert tokenizer(TEXTS) == encode_with_reference(reference, TEXTS), description


def test_fuzzed_rank_file_matches_reference_or_raises(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b"he", b" t", b" the", b"al", b"es", b"ue"]
    data = b"".join(b"%b %d\n" % (base64.b64encode(t), rank) for rank, t in enumerate(tokens))
    load = functools.partial(keras_tok.BytePairTokenizer.from_tiktoken, split_pattern="gpt2")
    cases = write_cases(
        tmp_path / "ranks.tiktoken", generate_byte_mutations(data, start=data.index(b" 256\n") + 5)
    )
    for path, description, tokenizer in load_cases(load, cases):
        lines = [line.split() for line in path.read_bytes().splitlines() if line]
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        reference = tiktoken.Encoding(
            "fuzzed", pat_str=PATTERNS_BY_NAME["gpt2"][0], mergeable_ranks=ranks, special_tokens={}
        )
        assert tokenizer(TEXTS) == reference.encode_ordinary_batch(TEXTS), description


def build_small_proto(model_type):
    """Returns a proto with few normalization rules, so that corruption also reaches the pieces."""
    options = {"model_type": model_type, "byte_fallback": model_type == "bpe"}
    proto = ModelProto.FromString(models.train_proto(**options))
    rules = [("ﬁ", "fi"), ("\n", " "), ("ï", "i"), ("``", '"'), ("T", "t")]
    proto.normalizer_spec.precompiled_charsmap = compile_charsmap(rules)
    return proto


def check_protos(path, contents):
    cases = write_cases(path, contents)
    for _, description, tokenizer in load_cases(keras_tok.SentencePieceTokenizer, cases):
        reference = sentencepiece.SentencePieceProcessor(model_file=str(path))
        assert tokenizer(TEXTS) == reference.encode(TEXTS), description


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_fuzzed_proto_matches_reference_or_raises(model_type, tmp_path):
    check_protos(
        tmp_path / "spm.model",
        generate_byte_mutations(build_small_proto(model_type).SerializeToString()),
    )


def test_fuzzed_charsmap_matches_reference_or_raises(tmp_path):
    proto = build_small_proto("unigram")

    def generate_corrupt_protos():
        for table, description in generate_byte_mutations(
            proto.normalizer_spec.precompiled_charsmap
        ):
            proto.normalizer_spec.precompiled_charsmap = table
            yield proto.SerializeToString(), description

    check_protos(tmp_path / "spm.model", generate_corrupt_protos())


def test_charsmap_with_cycle_raises():
    units = np.zeros(512, "<u4")
    units[0] = 256 << 10  # The root's children are in the second block,
    for label in b"ab":
        units[256 ^ label] = label | label << 10  # and these two lead back to it.
    proto = build_small_proto("unigram")
    size = units.nbytes.to_bytes(4, "little")
    proto.normalizer_spec.precompiled_charsmap = size + units.tobytes() + b"x\0"
    with pytest.raises(ValueError, match=r"'Precompiled' has a \w+ table"):
        keras_tok.SentencePieceTokenizer(proto.SerializeToString())


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_fuzzed_tokenizer_keras_config_keeps_spec_or_raises(tokenizer_type):
    original = build_tokenizer(tokenizer_type)
    config = original.get_config()
    spec = base64.b64decode(config["recipe"])

    def generate_cases():
        for data, description in generate_byte_mutations(spec):
            yield config | {"recipe": base64.b64encode(data).decode()}, description, "saved"
        for data, description in generate_json_mutations(config):
            yield json.loads(data), description, "saved"

    for _, description, tokenizer in load_cases(type(original).from_config, generate_cases()):
        assert tokenizer._spec == original._spec, description


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_edited_spec_runs_or_raises(tokenizer_type):
    """An edited spec has a valid checksum, so it may load. It must not crash."""
    original = build_tokenizer(tokenizer_type)
    config = original.get_config()
    cases = (
        (config | {"recipe": base64.b64encode(zlib.compress(data)).decode()}, description, "saved")
        for data, description in generate_json_mutations(
            json.loads(zlib.decompress(base64.b64decode(config["recipe"])))
        )
    )
    for _, description, tokenizer in load_cases(type(original).from_config, cases):
        ids = tokenizer(TEXTS)
        assert len(tokenizer.detokenize(ids, skip_invalid_ids=True)) == len(TEXTS), description
        keras_tok.TextPreprocessor(tokenizer, 16)


def test_fuzzed_preprocessor_config_runs_or_raises():
    tokenizer = keras_tok.WordPieceTokenizer(list_word_pieces())
    config = keras_tok.MaskedLMPreprocessor(tokenizer, 8).get_config()
    del config["tokenizer"]
    cases = (
        (json.loads(data) | {"tokenizer": tokenizer}, description, "saved")
        for data, description in generate_json_mutations(config)
    )
    for _, description, layer in load_cases(keras_tok.MaskedLMPreprocessor.from_config, cases):
        assert convert_to_python(layer([""])[0]["token_ids"])[0][:2] == [2, 3], description
