"""Pretrained tokenizers match `tokenizers`, on natural and on random text."""

import contextlib

import pytest

from tests import models
from tests.harness import run_eagerly
from tests.texts import MARKS, PLAIN, SENTENCES, assert_like_reference, generate_random_texts

pytestmark = pytest.mark.hub
UNIGRAM_MODELS = ("t5", "xlm-r", "albert")
# Offsets and word ids each need another graph, so they are traced for one model of each type.
FULLY_TRACED_MODELS = ("bert", "roberta", "t5")


def sample_added_tokens(reference):
    tokens = [token.content for token in reference.get_added_tokens_decoder().values()]
    return tokens[:4] + tokens[-4:]


@pytest.mark.parametrize("name", models.HUB_IDS)
def test_ids_offsets_and_word_ids_match_reference(name):
    tokenizer, reference = models.load_pretrained(name), models.load_reference(name)
    is_unigram = name in UNIGRAM_MODELS
    parts = [*PLAIN, *sample_added_tokens(reference), *([] if is_unigram else MARKS)]
    # Large English batches, small ones and those in other scripts each take another code path.
    for texts in (
        models.ENGLISH[:600] + generate_random_texts(300, parts),
        SENTENCES,
        generate_random_texts(3000, parts),
    ):
        with contextlib.nullcontext() if name in FULLY_TRACED_MODELS else run_eagerly():
            assert_like_reference(
                tokenizer, reference, texts, ties_allowed=5 * is_unigram, word_ids=not is_unigram
            )
            ids = tokenizer.tokenize(texts, special_tokens_in_strings=True)
        assert tokenizer.tokenize(texts, special_tokens_in_strings=True) == ids  # Always traced.


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", models.HUB_IDS)
def test_no_text_produces_a_special_id(name):
    tokenizer = models.load_pretrained(name)
    special_tokens = tokenizer.special_tokens[:20]
    full_width = [
        token.translate({c: c + 0xFEE0 for c in range(0x21, 0x7F)}) for token in special_tokens
    ]
    texts = special_tokens + generate_random_texts(
        500, [*special_tokens, *full_width, " ", "a", "\u200b"]
    )
    actual_ids = {token_id for row in tokenizer(texts + models.ENGLISH[:200]) for token_id in row}
    unknown_id = tokenizer._spec.vocabulary.get_special_token_id("unknown")
    assert not actual_ids.intersection(tokenizer.special_token_ids) - {unknown_id}


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["modernbert", "whisper"])
def test_ordinary_added_tokens_always_match(name):
    reference = models.load_reference(name)
    reference.encode_special_tokens = True
    texts = generate_random_texts(1000, [*PLAIN, *sample_added_tokens(reference)])
    expected = reference.encode_batch(texts, add_special_tokens=False)
    assert models.load_pretrained(name)(texts) == [encoding.ids for encoding in expected]


@pytest.mark.parametrize(
    ("name", "expected_ids"),
    [
        ("bert", (101, 102, 0, 103)),
        ("gpt2", (50256, 50256, None, None)),
        ("roberta", (0, 2, 1, 50264)),
        ("xlm-r", (0, 2, 1, 250001)),
        ("t5", (None, 1, 0, None)),
        ("smollm2", (1, 2, 2, None)),
    ],
)
def test_special_token_ids_and_vocabulary_size(name, expected_ids):
    tokenizer = models.load_pretrained(name)
    token_types = ("start", "end", "pad", "mask")
    assert tuple(getattr(tokenizer, f"{t}_token_id") for t in token_types) == expected_ids
    assert tokenizer.vocabulary_size() == models.load_reference(name).get_vocab_size()


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["bert", "t5", "xlm-r", "roberta"])
def test_pre_split_words_match_reference(name):
    reference = models.load_reference(name)
    if name == "roberta":
        reference.pre_tokenizer.add_prefix_space = True
    sentences = [sentence.split() for sentence in SENTENCES]
    expected = reference.encode_batch(sentences, is_pretokenized=True, add_special_tokens=False)
    ids, word_ids = models.load_pretrained(name).tokenize_with_word_ids(
        sentences, is_split_into_words=True
    )
    assert ids == [encoding.ids for encoding in expected]
    assert word_ids == [encoding.word_ids for encoding in expected]


@pytest.mark.usefixtures("eager_execution")
def test_sentence_piece_word_ids_match_reference():
    texts = [*SENTENCES, "a<mask>b <s> c"]
    expected = models.load_reference("xlm-r").encode_batch(texts, add_special_tokens=False)
    _, word_ids = models.load_pretrained("xlm-r").tokenize_with_word_ids(
        texts, special_tokens_in_strings=True
    )
    assert word_ids == [encoding.word_ids for encoding in expected]


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["bert", "roberta", "t5"])
def test_byte_offsets_correspond_to_character_offsets(name):
    tokenizer, texts = models.load_pretrained(name), SENTENCES + generate_random_texts(300)
    _, *character_offsets = tokenizer.tokenize_with_offsets(texts)
    _, *byte_offsets = tokenizer.tokenize_with_offsets(texts, unit="byte")
    for character_rows, byte_rows in zip(character_offsets, byte_offsets, strict=True):
        rows = zip(texts, character_rows, strict=True)
        assert byte_rows == [[len(text[:offset].encode()) for offset in row] for text, row in rows]


@pytest.mark.colab
def test_byte_offsets_index_invalid_utf8():
    tokenizer = models.load_pretrained("bert")
    assert tokenizer.tokenize_with_offsets([b"\xff\xf0\x9f hi"], unit="byte")[1:] == ([[4]], [[6]])
    assert tokenizer.tokenize_with_offsets([b"\xff\xf0\x9f hi"])[1:] == ([[3]], [[5]])
