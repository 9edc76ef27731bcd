"""Compares each supported component against `tokenizers`, and checks that others raise."""

import json

import pytest
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

import keras_tok
from keras_tok.spec.split_patterns import PATTERNS_BY_NAME
from tests.models import ENGLISH
from tests.texts import MARKS, PLAIN, SENTENCES, assert_like_reference, generate_random_texts

pytestmark = pytest.mark.usefixtures("eager_execution")

N, P = normalizers, pre_tokenizers
ADDED_TOKENS = [
    AddedToken("<l>", lstrip=True, special=True),
    AddedToken("<r>", rstrip=True, special=True),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("Éé", normalized=True),
]
BYTE_LEVEL = P.ByteLevel(add_prefix_space=False)
LLAMA3 = P.Sequence(
    [P.Split(Regex(PATTERNS_BY_NAME["llama3"][0]), "isolated"), P.ByteLevel(False, use_regex=False)]
)
ESCAPE_SPACES = N.Replace(" ", "▁")
PIPELINES = {
    "NFC": ("bytes", N.NFC(), BYTE_LEVEL),
    "NFKC, lower case": ("bytes", N.Sequence([N.NFKC(), N.Lowercase()]), BYTE_LEVEL),
    "NFKD, no accents": ("bytes", N.Sequence([N.NFKD(), N.StripAccents()]), BYTE_LEVEL),
    "replace": (
        "bytes",
        N.Sequence([N.Replace("''", '\\1"'), N.Replace(Regex(r"\s{2,}|[\n\t]"), " ")]),
        BYTE_LEVEL,
    ),
    "prefix space": ("bytes", None, P.ByteLevel(add_prefix_space=True)),
    "digits": ("bytes", N.Strip(), P.Sequence([P.Digits(), BYTE_LEVEL])),
    "ignore merges": ("bytes, ignore merges", None, LLAMA3),
    "no pattern": ("bytes", None, P.ByteLevel(False, use_regex=False)),
    "cased, no accents": (
        "wordpiece",
        N.BertNormalizer(lowercase=False, strip_accents=True),
        P.BertPreTokenizer(),
    ),
    "no text cleaning": (
        "wordpiece",
        N.BertNormalizer(False, False, False, True),
        P.BertPreTokenizer(),
    ),
    "whitespace": ("wordpiece", N.NFD(), P.Sequence([P.WhitespaceSplit(), P.Digits(True)])),
    "Llama": ("fallback", N.Sequence([N.Prepend("▁"), ESCAPE_SPACES]), None),
    "Mistral": ("fallback", None, P.Metaspace(prepend_scheme="first", split=False)),
    "Gemma": ("fallback", ESCAPE_SPACES, P.Split(" ", "merged_with_previous")),
    "characters": ("characters", None, P.Metaspace(prepend_scheme="never")),
    "characters by word": ("characters", None, P.WhitespaceSplit()),
    "Unigram": ("unigram", N.NFKC(), P.Metaspace()),
    "Unigram by word": ("unigram", None, P.Sequence([P.WhitespaceSplit(), P.Metaspace()])),
    "Unigram, fallback": ("unigram fallback", None, P.Sequence([P.Metaspace(), P.Digits(True)])),
}


def train_reference(model_type, normalizer, pre_tokenizer):
    options = {"vocab_size": 500, "special_tokens": ["<unk>"], "show_progress": False}
    if model_type == "wordpiece":
        model, trainer = models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)
    elif "unigram" in model_type:
        model, trainer = models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options)
    elif "bytes" in model_type:
        model = models.BPE(ignore_merges="ignore merges" in model_type)
        trainer = trainers.BpeTrainer(initial_alphabet=P.ByteLevel.alphabet(), **options)
    else:
        model, trainer = models.BPE(unk_token="<unk>"), trainers.BpeTrainer(**options)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.train_from_iterator(ENGLISH[:60] + SENTENCES[:3], trainer)

    tokenizer_json = json.loads(tokenizer.to_str())
    model, byte_tokens = tokenizer_json["model"], [f"<0x{byte:02X}>" for byte in range(256)]
    model["byte_fallback"] = "fallback" in model_type
    if model_type == "fallback":
        model["vocab"] |= {token: i for i, token in enumerate(byte_tokens, len(model["vocab"]))}
    elif model_type == "unigram fallback":
        model["vocab"] += [[token, 0.0] for token in byte_tokens]
    elif "ignore merges" in model_type:
        del model["merges"][::5]
    tokenizer = Tokenizer.from_str(json.dumps(tokenizer_json))
    tokenizer.add_tokens(ADDED_TOKENS)
    return tokenizer


def load_tokenizer_json(tokenizer_json, directory):
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer_json))
    return keras_tok.from_pretrained(directory / "tokenizer.json")


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline_matches_reference(name, tmp_path):
    reference = train_reference(*PIPELINES[name])
    if name in ("prefix space", "NFC"):
        reference.post_processor = processors.ByteLevel(trim_offsets=True)
    tokenizer = load_tokenizer_json(json.loads(reference.to_str()), tmp_path)
    parts = [*PLAIN, *MARKS, *(token.content for token in ADDED_TOKENS), "éÉ"]
    # The first batch takes the fast paths, and the second the slow paths.
    for texts in (ENGLISH[:200], SENTENCES + generate_random_texts(800, parts)):
        assert_like_reference(tokenizer, reference, texts, ties_allowed=50 * ("Unigram" in name))


def build_small_reference(pre_tokenizer, normalizer=None, added=(), decoder=None):
    """Returns a BPE tokenizer over a few characters, with no unknown token."""
    vocabulary = {token: i for i, token in enumerate(["▁", "a", ".", "a.", "1", "_", "b", "e"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("a", ".")]))
    tokenizer.pre_tokenizer, tokenizer.normalizer, tokenizer.decoder = (
        pre_tokenizer,
        normalizer,
        decoder,
    )
    tokenizer.add_tokens(list(added))
    return tokenizer


EDGE_CASES = {
    "a dropped character": (build_small_reference(P.Metaspace()), "a☃."),
    "a token of whitespace": (
        build_small_reference(P.Metaspace(), added=[AddedToken("\n", lstrip=True, rstrip=True)]),
        "a\n\n\na",
    ),
    "a split after Metaspace": (
        build_small_reference(P.Sequence([P.Metaspace(), P.Split(Regex(r"\w+"), "isolated")])),
        "a a. 1",
    ),
    "Metaspace twice": (
        build_small_reference(P.Sequence([P.Metaspace(), P.Metaspace("_")])),
        "a a 1",
    ),
    "a deleted first character": (
        build_small_reference(P.Metaspace(prepend_scheme="first"), N.Replace("\ufeff", "")),
        "\ufeffa",
    ),
    "special pieces": (
        build_small_reference(
            P.Metaspace(), N.Lowercase(), [AddedToken(t, special=True) for t in "▁e"]
        ),
        "a E e",
    ),
    "a decoder": (
        build_small_reference(
            P.Metaspace("_"),
            decoder=decoders.Sequence([decoders.Replace("_", " "), decoders.Fuse()]),
        ),
        "ab a",
    ),
}


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_matches_reference(name, tmp_path):
    reference, text = EDGE_CASES[name]
    tokenizer, texts = (
        load_tokenizer_json(json.loads(reference.to_str()), tmp_path),
        [text, "a", text * 2],
    )
    ids = tokenizer.tokenize(texts, special_tokens_in_strings=True)
    assert ids == [encoding.ids for encoding in reference.encode_batch(texts)]
    assert tokenizer.detokenize(ids) == reference.decode_batch(ids, skip_special_tokens=False)


def test_duplicate_and_non_contiguous_added_tokens_match_reference(tmp_path):
    tokenizer_json = json.loads(build_small_reference(P.Metaspace(), added=["<x>"]).to_str())
    (entry,) = tokenizer_json["added_tokens"]
    tokenizer_json["added_tokens"] += [
        entry | {"lstrip": True},
        entry | {"content": "<y>", "id": 99},
    ]
    expected = Tokenizer.from_str(json.dumps(tokenizer_json)).encode("a <x><y>").ids
    assert load_tokenizer_json(tokenizer_json, tmp_path)("a <x><y>") == expected


def test_two_template_processors_raise(tmp_path):
    reference = build_small_reference(P.Metaspace())
    reference.post_processor = processors.Sequence(
        [processors.TemplateProcessing("$A", "$A $B")] * 2
    )
    with pytest.raises(ValueError, match="'TemplateProcessing' after another"):
        load_tokenizer_json(json.loads(reference.to_str()), tmp_path)


def test_early_truncation_ignores_space_that_normalizer_deletes(tmp_path):
    reference = train_reference(
        "bytes", N.Sequence([N.Replace(" ", ""), N.Replace("~", "")]), BYTE_LEVEL
    )
    reference.save(str(tmp_path / "tokenizer.json"))
    text = "~" * 60 + "th " + "e" * 100
    tokenizer = keras_tok.from_pretrained(tmp_path, sequence_length=1)
    assert tokenizer(text).numpy().tolist() == reference.encode(text).ids[:1]


@pytest.mark.parametrize(
    ("key", "fields", "pattern"),
    [
        ("normalizer", {"type": "Novel"}, "Novel"),
        (
            "normalizer",
            {"type": "Replace", "pattern": {"Regex": "a*"}, "content": ""},
            r"a\*.*empty",
        ),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "UnicodeScripts"),
        ("model", {"dropout": 2}, "dropout"),
        ("post_processor", {"type": "Novel"}, "Novel"),
        ("decoder", {"type": "Novel"}, "Novel"),
    ],
)
def test_unsupported_component_error_names_file_and_component(key, fields, pattern, tmp_path):
    tokenizer_json = json.loads(train_reference("bytes", None, BYTE_LEVEL).to_str())
    tokenizer_json[key] = (tokenizer_json[key] or {}) | fields
    with pytest.raises(ValueError, match=rf"tokenizer\.json.*{pattern}"):
        load_tokenizer_json(tokenizer_json, tmp_path)
