"""Vocabulary files that an editor or a download changed give the reference's ids, or an error."""

import base64
import functools
import json
from pathlib import Path

import pytest
import tokenizers

import keras_tok
from tests import models
from tests.formats.comparison import encode_with_reference

pytestmark = pytest.mark.usefixtures("eager_execution")

TEXTS = ["a b abb #b", "ab\u2028a é ##"]
BOM = "\ufeff"
TRANSFORMS = {
    "plain": lambda text: text,
    "bom": lambda text: BOM + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no last newline": lambda text: text.rstrip("\n"),
    "blank last lines": lambda text: text + "\n\n",
    "combined": lambda text: BOM + text.rstrip("\n").replace("\n", "\r\n"),
}
parametrize_transforms = pytest.mark.parametrize(
    "transform", TRANSFORMS.values(), ids=list(TRANSFORMS)
)


def write_file(path, text):
    path.write_bytes(text.encode())
    return path


def compute_word_piece_ids(path):
    return encode_with_reference(
        tokenizers.BertWordPieceTokenizer(str(path), lowercase=False), TEXTS
    )


@parametrize_transforms
def test_vocab_txt_variant_matches_reference(transform, tmp_path):
    text = "a\n[UNK]\n[CLS]\n[SEP]\n\u2028\né\n#\n##b\nb\n"
    tokenizer = keras_tok.WordPieceTokenizer(write_file(tmp_path / "changed.txt", transform(text)))
    assert tokenizer(TEXTS) == compute_word_piece_ids(write_file(tmp_path / "vocab.txt", text))
    assert tokenizer.vocabulary_size() == 9


@pytest.mark.parametrize("lines", ["a\nb\na\n##b", "a\n\nb\n\n##b", "a \nb\t\n ##b", "[UNK]\na"])
def test_vocab_txt_with_duplicates_or_whitespace_matches_reference(lines, tmp_path):
    path = write_file(tmp_path / "vocab.txt", f"[UNK]\n[CLS]\n[SEP]\n{lines}\n")
    assert keras_tok.WordPieceTokenizer(path)(TEXTS) == compute_word_piece_ids(path)


def compute_byte_pair_ids(paths):
    return encode_with_reference(tokenizers.ByteLevelBPETokenizer(*paths), TEXTS)


def write_byte_pair_files(directory, merges, transform=str):
    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ab", "bb", "##", "#b"]
    vocabulary = json.dumps({token: i for i, token in enumerate(tokens)}, indent=1)
    return (
        str(write_file(directory / "vocab.json", transform(vocabulary))),
        str(write_file(directory / "merges.txt", transform(merges))),
    )


@parametrize_transforms
@pytest.mark.parametrize("header", ["", "#version: 0.2\n"])
def test_vocab_json_and_merges_variants_match_reference(transform, header, tmp_path):
    merges = "# #\nb b\na b\n# b\n"
    expected = compute_byte_pair_ids(write_byte_pair_files(tmp_path, merges))
    files = write_byte_pair_files(tmp_path, header + merges, transform)
    assert keras_tok.BytePairTokenizer(*files)(TEXTS) == expected


def test_cr_line_endings_raise(tmp_path):
    files = write_byte_pair_files(tmp_path, "#version: 0.2\rb b\ra b\r")
    with pytest.raises(ValueError, match=r"merges\.txt.*CR alone"):
        keras_tok.BytePairTokenizer(*files)


@pytest.mark.parametrize("merges", ["b b\na b\nb b\n", "a b\nb b\na b\n", "b b\n\na b\n"])
def test_merges_with_duplicates_or_blank_lines_match_reference(merges, tmp_path):
    without_blanks = write_byte_pair_files(tmp_path, merges.replace("\n\n", "\n"))
    expected = compute_byte_pair_ids(without_blanks)
    assert keras_tok.BytePairTokenizer(*write_byte_pair_files(tmp_path, merges))(TEXTS) == expected


def test_rank_file_with_bom_and_crlf_loads(tmp_path):
    transform = TRANSFORMS["combined"]
    tokens = [*(bytes([byte]) for byte in range(256)), b"ab"]
    text = "".join(f"{base64.b64encode(t).decode()} {rank}\n" for rank, t in enumerate(tokens))
    path = write_file(tmp_path / "ranks.tiktoken", transform(text))
    tokenizer = keras_tok.BytePairTokenizer.from_tiktoken(path, split_pattern="gpt2")
    assert tokenizer(["abb"]) == [[256, ord("b")]]


@pytest.mark.hub
def test_tokenizer_json_with_bom_and_crlf_matches_reference(tmp_path):
    transform = TRANSFORMS["combined"]
    reference = models.load_reference("bert-cased")
    path = write_file(tmp_path / "tokenizer.json", transform(reference.to_str(pretty=True)))
    assert keras_tok.from_pretrained(path)(TEXTS) == encode_with_reference(reference, TEXTS)


MODEL_BY_FILE_NAME = {
    "vocab.txt": "bert",
    "vocab.json": "gpt2",
    "merges.txt": "gpt2",
    "spiece.model": "t5",
    "tokenizer.json": "gpt2",
}
# Each call would otherwise send a request to the hub.
download_hub_file = functools.cache(models.download_hub_file)
READERS = {
    "vocab.txt": keras_tok.WordPieceTokenizer,
    "vocab.json": lambda path: keras_tok.BytePairTokenizer(
        path, download_hub_file("gpt2", "merges.txt")
    ),
    "merges.txt": lambda path: keras_tok.BytePairTokenizer(
        download_hub_file("gpt2", "vocab.json"), path
    ),
    "spiece.model": keras_tok.SentencePieceTokenizer,
    "tokenizer.json": keras_tok.from_pretrained,
    "ranks.tiktoken": lambda path: keras_tok.BytePairTokenizer.from_tiktoken(
        path, split_pattern="gpt2"
    ),
}


def read_valid_file(name):
    if name == "ranks.tiktoken":
        return b"".join(b"%b %d\n" % (base64.b64encode(b"%c" % i), i) for i in range(256))
    return Path(download_hub_file(MODEL_BY_FILE_NAME[name], name)).read_bytes()


def get_error_message(name, data, directory):
    (directory / name).write_bytes(data)
    with pytest.raises(ValueError) as error:
        READERS[name](directory / name)
    assert f"Cannot read {directory / name}: " in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.hub
def test_missing_empty_or_wrong_file_raises_with_path_and_cause(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=name):
        READERS[name](tmp_path / name)
    for empty in (b"", b"\r\n", BOM.encode()):
        assert "It is empty" in get_error_message(name, empty, tmp_path)
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    assert "Git LFS pointer" in get_error_message(name, pointer, tmp_path)
    for other in (
        b"<!DOCTYPE html>\n<p>Not found</p>",
        *(read_valid_file(n) for n in READERS if n != name),
    ):
        assert len(get_error_message(name, other, tmp_path)) < 600


@pytest.mark.parametrize("name", [name for name in READERS if name != "vocab.txt"])
@pytest.mark.hub
def test_truncated_file_raises_with_path_and_cause(name, tmp_path):
    data = read_valid_file(name)
    for end in (len(data) // 2, data.rfind(b"\n", 0, len(data) * 9 // 10) + 1 or -1):
        assert "truncated" in get_error_message(name, data[:end], tmp_path)


@pytest.mark.hub
def test_truncated_vocab_txt_warns_about_vocab_size(tmp_path):
    (tmp_path / "vocab.txt").write_bytes(
        b"\n".join(read_valid_file("vocab.txt").split(b"\n")[:1000])
    )
    write_file(tmp_path / "config.json", '{"model_type": "bert", "vocab_size": 30522}')
    with pytest.warns(UserWarning, match=r"vocab\.txt has 1000 tokens.*30522.*truncated"):
        keras_tok.from_pretrained(tmp_path)
    assert "lacks the unknown token" in get_error_message(
        "vocab.txt", read_valid_file("vocab.txt")[:99], tmp_path
    )


def test_keras_hub_config_and_utf16_file_raise_with_cause(tmp_path):
    preset = {"module": "keras_hub", "class_name": "BertTokenizer", "config": {"name": "bert"}}
    assert "keras-hub preset" in get_error_message(
        "tokenizer.json", json.dumps(preset).encode(), tmp_path
    )
    assert "not UTF-8" in get_error_message("vocab.txt", "[UNK]\na".encode("utf-16"), tmp_path)


@pytest.mark.parametrize(
    "field, value",
    [("do_lower_case", "false"), ("tokenize_chinese_chars", 2**31), ("extra_ids", 2**31)],
)
def test_config_field_of_wrong_type_raises_with_field_name(field, value, tmp_path):
    write_file(tmp_path / "vocab.txt", "[UNK]\na")
    write_file(tmp_path / "tokenizer_config.json", json.dumps({field: value}))
    with pytest.raises(ValueError, match=rf"tokenizer_config\.json: The field '{field}' is"):
        keras_tok.from_pretrained(tmp_path)
