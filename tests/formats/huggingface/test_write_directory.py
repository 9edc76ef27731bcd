"""A saved directory gives the same ids in `tokenizers`, and the same layer in `from_pretrained`."""

import base64
import contextlib
import copy
import dataclasses
import functools
import itertools
import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tokenizers
import transformers

import keras_tok
from keras_tok.formats.huggingface.directory import find_in_directory
from keras_tok.formats.huggingface.write_directory import read_stored_spec
from keras_tok.spec import byte_alphabet
from tests import models
from tests.formats.charsmaps import train_small_proto
from tests.formats.comparison import apply_template, encode_with_reference

pytestmark = pytest.mark.usefixtures("eager_execution")

USER_TOKENS = ["<x>", "<x>y", "[a.b]*"]
WORDS = [
    *" ".join(models.ENGLISH[:20]).split()[:120],
    *["Київ", "й", "Café", "東京", "😀", "2024", "3.14", "it's", "<0x41>", "foobar", "(", "▁"],
    "\u200b",  # Normalization converts it to a space.
]
SEPARATORS = [" "] * 6 + ["", "", "  ", "     ", "\n", "\t", " \n ", "\u00a0"]


def generate_texts(tokenizer, count=300):
    generator = random.Random(0)
    added = [token.content for token in tokenizer._spec.vocabulary.added]
    # `tokenizers` fuses a literal unknown token with adjacent unknown characters.
    added = [
        token for token in added if token != tokenizer._spec.vocabulary.get_special_token("unknown")
    ]
    pools = [WORDS, WORDS, added[:4] + added[-4:] or WORDS]
    return [
        generator.choice(["", "", *SEPARATORS[-7:], " "])
        + "".join(
            generator.choice(generator.choice(pools)) + generator.choice(SEPARATORS)
            for _ in range(generator.randrange(7))
        )
        for _ in range(count)
    ]


def check_saved_directory(tokenizer, directory):
    tokenizer.save_pretrained(directory)
    reference = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    texts = generate_texts(tokenizer)
    actual = tokenizer.tokenize(texts, special_tokens_in_strings=True)
    rows = zip(texts, actual, encode_with_reference(reference, texts), strict=True)
    mismatches = [(text, ids, expected) for text, ids, expected in rows if ids != expected]
    assert mismatches[:3] == []
    assert reference.get_vocab() == tokenizer._spec.vocabulary.ids

    pair = reference.encode("tea", "pot")
    rows = encode_with_reference(reference, ["tea", "pot"])
    assert apply_template(tokenizer._spec.template.pair, rows) == (pair.ids, pair.type_ids)
    assert strip_settings(load_stored_spec(directory)) == strip_settings(tokenizer._spec)


def load_stored_spec(directory):
    return read_stored_spec(functools.partial(find_in_directory, directory))[0]


def strip_settings(spec):
    return dataclasses.replace(spec, settings=None)


def build_proto_tokenizer(prefix=None, special_tokens=None, **trainer_options):
    return keras_tok.SentencePieceTokenizer(
        train_small_proto("".join([*WORDS, *SEPARATORS, "ﬁ"]), 600, **trainer_options),
        add_prefix_space=prefix,
        special_tokens=special_tokens,
    )


def train_tokenizer(tokenizer_class, **options):
    return tokenizer_class.train(models.ENGLISH[:200], 600, special_tokens=USER_TOKENS, **options)


LLAMA_OPTIONS = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
LLAMA_OPTIONS |= {"byte_fallback": True, "model_type": "bpe"}
PRETRAINED_CASES = {
    "roberta, prefix": (
        "roberta",
        {"add_prefix_space": True, "special_tokens": tuple(USER_TOKENS)},
    ),
    "smollm2": ("smollm2", {}),
    "t5": ("t5", {}),
    "t5, user tokens": ("t5", {"special_tokens": tuple(USER_TOKENS)}),
    "t5, no prefix": ("t5", {"add_prefix_space": False, "special_tokens": tuple(USER_TOKENS)}),
}
CASES = {
    "proto, mask": lambda: build_proto_tokenizer(special_tokens=[*USER_TOKENS, "[MASK]"]),
    "proto, no prefix": lambda: build_proto_tokenizer(False),
    "proto, bytes": lambda: build_proto_tokenizer(byte_fallback=True, user_defined_symbols="foo,("),
    "proto like llama": lambda: build_proto_tokenizer(None, USER_TOKENS, **LLAMA_OPTIONS),
    "proto, bpe, pieces": lambda: build_proto_tokenizer(
        **LLAMA_OPTIONS, user_defined_symbols="foo,foob,("
    ),
    "trained word piece": lambda: train_tokenizer(keras_tok.WordPieceTokenizer, lowercase=True),
    "trained byte pair": lambda: train_tokenizer(
        keras_tok.BytePairTokenizer, split_pattern="o200k"
    ),
    "trained unigram": lambda: train_tokenizer(keras_tok.SentencePieceTokenizer, lowercase=True),
}


@pytest.mark.parametrize("case", CASES)
def test_saved_directory_gives_same_ids_in_tokenizers(case, tmp_path):
    check_saved_directory(CASES[case](), tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize("case", PRETRAINED_CASES)
def test_saved_pretrained_tokenizer_gives_same_ids_in_tokenizers(case, tmp_path):
    name, options = PRETRAINED_CASES[case]
    check_saved_directory(models.load_pretrained(name, **options), tmp_path)


@pytest.mark.hub
def test_saved_non_special_user_token_gives_same_ids_in_tokenizers(tmp_path):
    tokenizer = keras_tok.from_pretrained(models.HUB_IDS["bert"], special_tokens=USER_TOKENS)
    check_saved_directory(tokenizer.with_added_tokens(["Foo"], special=False), tmp_path)


def test_saved_tiktoken_ranks_with_unused_ids_give_same_ids(tmp_path):
    tokens = byte_alphabet.decode_tokens(
        models.get_tiny_tokenizer("byte_pair").get_vocabulary()[4:]
    )
    lines = [f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(tokens)]
    (tmp_path / "ranks.tiktoken").write_text("\n".join(lines))
    tokenizer = keras_tok.BytePairTokenizer.from_tiktoken(
        tmp_path / "ranks.tiktoken",
        split_pattern="cl100k",
        special_tokens={"<|endoftext|>": 500, "<|end|>": 520},
    )
    check_saved_directory(tokenizer, tmp_path / "new" / "directory")


def get_tokenizer(tokenizer_type):
    return models.get_tiny_tokenizer(tokenizer_type, special_tokens=("<x>",))


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_from_pretrained_restores_class_and_spec(tokenizer_type, tmp_path):
    get_tokenizer(tokenizer_type).save_pretrained(str(tmp_path))
    loaded = keras_tok.from_pretrained(tmp_path)
    assert type(loaded) is type(get_tokenizer(tokenizer_type))
    assert strip_settings(loaded._spec) == strip_settings(get_tokenizer(tokenizer_type)._spec)


@pytest.mark.parametrize("tokenizer_type", ["word_piece", "byte_pair"])
def test_directory_without_stored_spec_gives_same_ids(tokenizer_type, tmp_path):
    get_tokenizer(tokenizer_type).save_pretrained(tmp_path)
    (tmp_path / "keras_tok.json").unlink()
    loaded, texts = (
        keras_tok.from_pretrained(tmp_path),
        generate_texts(get_tokenizer(tokenizer_type)),
    )
    assert loaded.tokenize(texts, special_tokens_in_strings=True) == get_tokenizer(
        tokenizer_type
    ).tokenize(texts, special_tokens_in_strings=True)
    assert loaded.mask_token_id == get_tokenizer(tokenizer_type).mask_token_id


def test_edited_tokenizer_json_overrides_stored_spec(tmp_path):
    get_tokenizer("byte_pair").save_pretrained(tmp_path)
    edited = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    edited.add_special_tokens(["<new>"])
    edited.save(str(tmp_path / "tokenizer.json"))
    assert keras_tok.from_pretrained(tmp_path).token_to_id("<new>") == edited.token_to_id("<new>")


def test_reformatted_tokenizer_json_keeps_stored_spec(tmp_path):
    get_tokenizer("sentence_piece").save_pretrained(tmp_path)
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_bytes())))
    assert strip_settings(keras_tok.from_pretrained(tmp_path)._spec) == strip_settings(
        get_tokenizer("sentence_piece")._spec
    )


def test_inexpressible_tokenizer_raises_and_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="leave the id 600 unused"):
        build_proto_tokenizer(special_tokens={"<far>": 700}).save_pretrained(tmp_path / "new")
    with pytest.raises(ValueError, match="'ﬁ' from other text"):
        build_proto_tokenizer(special_tokens=["ﬁ"]).save_pretrained(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def read_contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


class FaultInjector:
    """Makes the file operation at `failing_index` raise, and later ones if `is_persistent`."""

    def __init__(self, patch, failing_index, is_persistent):
        self.remaining_calls, self.is_persistent = failing_index, is_persistent
        for name in ("write_text", "replace", "mkdir"):
            patch.setattr(Path, name, self.wrap_operation(getattr(Path, name)))

    def wrap_operation(self, operation):
        def run_operation(*args, **kwargs):
            self.remaining_calls -= 1
            if self.remaining_calls == -1 or (self.remaining_calls < 0 and self.is_persistent):
                raise KeyboardInterrupt
            return operation(*args, **kwargs)

        return run_operation


@pytest.mark.parametrize("is_persistent", [False, True])
def test_interrupted_save_leaves_old_or_new_tokenizer(is_persistent, tmp_path):
    old, new, outcomes = get_tokenizer("word_piece"), get_tokenizer("byte_pair"), []
    for failing_index in itertools.count():
        directory = tmp_path / str(failing_index)
        old.save_pretrained(directory)
        (directory / "model.safetensors").write_text("weights")
        before = read_contents(directory)
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            injector = FaultInjector(patch, failing_index, is_persistent)
            new.save_pretrained(directory)
        spec = load_stored_spec(directory)
        outcomes.append("old" if read_contents(directory) == before else "new")
        assert spec.vocabulary == (old if outcomes[-1] == "old" else new)._spec.vocabulary
        assert read_contents(directory).keys() == before.keys()
        assert (directory / "model.safetensors").read_text() == "weights"
        if injector.remaining_calls >= 0:
            break
    assert {*outcomes[:-1]} == {"old", "new"}


def test_failed_first_save_leaves_no_directory(tmp_path, monkeypatch):
    FaultInjector(monkeypatch, 4, is_persistent=False)
    with pytest.raises(KeyboardInterrupt):
        get_tokenizer("word_piece").save_pretrained(tmp_path / "a" / "b")
    assert not read_contents(tmp_path)


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.hub
def test_settings_survive_adding_a_token_and_saving(in_place, tmp_path):
    names = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
    (tmp_path / "model").mkdir()
    for name in names:
        shutil.copy(models.download_hub_file("smollm2", name), tmp_path / "model" / name)
    original = json.loads((tmp_path / "model/tokenizer_config.json").read_bytes())
    tokenizer = keras_tok.from_pretrained(tmp_path / "model").with_added_tokens(["<x>"])
    target = tmp_path / ("model" if in_place else "new")
    copy.deepcopy(tokenizer).save_pretrained(target)
    saved = json.loads((target / "tokenizer_config.json").read_bytes())
    for key in ("chat_template", "model_max_length", "additional_special_tokens", "eos_token"):
        assert saved[key] == original[key]
    assert keras_tok.from_pretrained(target).chat_template == original["chat_template"]


@pytest.mark.hub
def test_stale_files_do_not_override_saved_tokenizer(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("stale")
    (tmp_path / "added_tokens.json").write_text('{"<stale>": 60000}')
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": "<stale>"}')
    (tmp_path / "tokenizer_config.json").write_text('{"image_token": "<stale>"}')
    tokenizer = models.load_pretrained("smollm2")
    tokenizer.save_pretrained(tmp_path)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert len(reference) == tokenizer.vocabulary_size()
    assert reference.pad_token_id == tokenizer.pad_token_id
    assert reference.chat_template == tokenizer.chat_template


def test_saving_to_file_path_raises(tmp_path):
    (tmp_path / "file").write_text("original")
    with pytest.raises(NotADirectoryError, match="Expected a directory"):
        get_tokenizer("word_piece").save_pretrained(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "original"


@pytest.mark.parametrize("template_file", [False, True])
def test_settings_are_inherited_only_for_same_vocabulary(template_file, tmp_path):
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "tea"])
    tokenizer.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text()) | {"model_max_length": 9}
    if template_file:
        (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    else:
        config["chat_template"] = "{{ messages }}"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    for saved, template, length in [
        (tokenizer.with_added_tokens(["<x>"]), "{{ messages }}", 9),
        (keras_tok.WordPieceTokenizer(["[UNK]", "hot"]), None, 512),
    ]:
        saved.save_pretrained(tmp_path)
        loaded = keras_tok.from_pretrained(tmp_path)
        assert loaded.chat_template == template
        assert keras_tok.TextPreprocessor(loaded).sequence_length == length
        assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template == template


def test_concurrent_saves_leave_one_tokenizer(tmp_path, monkeypatch):
    replace, generator = Path.replace, random.Random(0)
    monkeypatch.setattr(
        Path, "replace", lambda *args: (time.sleep(generator.random() / 200), replace(*args))
    )
    pair = [keras_tok.WordPieceTokenizer(["[UNK]", word], end_token=f"<{word}>") for word in "ab"]
    for _ in range(20):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda tokenizer: tokenizer.save_pretrained(tmp_path), pair))
        spec = load_stored_spec(tmp_path)
        assert spec.vocabulary.tokens in [each._spec.vocabulary.tokens for each in pair]
