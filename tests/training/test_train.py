"""`train` on the three tokenizers."""

import functools
import io
import random
import warnings

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers

import keras_tok
from keras_tok.training import learning
from tests.models import ENGLISH

pytestmark = pytest.mark.usefixtures("eager_execution")

WORD_PIECE, BYTE_PAIR = keras_tok.WordPieceTokenizer, keras_tok.BytePairTokenizer
SENTENCE_PIECE = keras_tok.SentencePieceTokenizer
UKRAINIAN = "Тарас Шевченко – великий український поет"
TEXT = [*ENGLISH[:150], UKRAINIAN]
for_each_class = pytest.mark.parametrize("tokenizer_class", [WORD_PIECE, BYTE_PAIR, SENTENCE_PIECE])


@functools.cache
def get_trained(tokenizer_class):
    return tokenizer_class.train(TEXT, 500, special_tokens=("<x>",), name="trained")


def expect_size_warning():
    return pytest.warns(UserWarning, match="smaller than the")


@for_each_class
def test_vocabulary_size_includes_special_tokens(tokenizer_class):
    tokenizer = get_trained(tokenizer_class)
    assert type(tokenizer) is tokenizer_class
    assert tokenizer.name == "trained"
    assert len(set(tokenizer.get_vocabulary())) == tokenizer.vocabulary_size() == 500
    assert len(tokenizer.special_tokens) == 6
    assert tokenizer.token_to_id("<x>") == 499


@pytest.mark.parametrize(
    ("tokenizer_class", "template_tokens", "pad", "mask"),
    [
        (WORD_PIECE, ["[CLS]", "[SEP]", "[SEP]"], "[PAD]", "[MASK]"),
        (BYTE_PAIR, ["<s>", "</s>", "</s>", "</s>"], "<pad>", "<mask>"),
        (SENTENCE_PIECE, ["<s>", "</s>", "</s>"], "<pad>", "<mask>"),
    ],
)
def test_default_special_tokens_and_pair_template(tokenizer_class, template_tokens, pad, mask):
    tokenizer = get_trained(tokenizer_class)
    ids = [item.token_id for item in tokenizer._spec.template.pair if item.text_index is None]
    assert list(map(tokenizer.id_to_token, ids)) == template_tokens
    assert (tokenizer.pad_token_id, tokenizer.id_to_token(0)) == (0, pad)
    assert tokenizer.id_to_token(tokenizer.mask_token_id) == mask


@for_each_class
def test_case_and_accents_are_preserved(tokenizer_class):
    assert (
        get_trained(tokenizer_class).detokenize(get_trained(tokenizer_class)(UKRAINIAN))
        == UKRAINIAN
    )
    uncased = tokenizer_class.train(TEXT, 500, lowercase=True)
    assert uncased.detokenize(uncased(UKRAINIAN)) == UKRAINIAN.lower()


@pytest.mark.parametrize("tokenizer_class", [BYTE_PAIR, SENTENCE_PIECE])
def test_special_tokens_insert_no_space(tokenizer_class):
    texts = ["<x>the name", "a <x> b", " a  b<x>", "the <mask> is"]
    ids = get_trained(tokenizer_class).tokenize(texts, special_tokens_in_strings=True)
    assert get_trained(tokenizer_class).detokenize(ids) == texts


@for_each_class
def test_nothing_is_learned_from_special_tokens(tokenizer_class):
    with expect_size_warning():
        tokenizer = tokenizer_class.train(
            ["tea<qq>tea QQQ"] * 9, 999, special_tokens=["<qq>"], pad_token="QQQ"
        )
    assert [t for t in tokenizer.get_vocabulary() if "qq" in t.lower()] == ["<qq>", "QQQ"]


@for_each_class
def test_training_is_deterministic(tokenizer_class):
    assert (
        tokenizer_class.train(iter(TEXT), 500, special_tokens=iter(["<x>"]))._spec
        == get_trained(tokenizer_class)._spec
    )


@pytest.mark.parametrize("tokenizer_class", [WORD_PIECE, BYTE_PAIR])
def test_merges_are_independent_of_text_order(tokenizer_class):
    assert (
        tokenizer_class.train(TEXT[::-1], 500, special_tokens=["<x>"])._spec
        == get_trained(tokenizer_class)._spec
    )


@pytest.mark.parametrize("letter_count", [4672, 4673])  # The capacity of the low units, and 1 more.
def test_word_piece_learns_merges_of_every_letter_of_a_large_alphabet(letter_count):
    words = [chr(0xAC00 + index) * 2 for index in range(letter_count)]
    tokenizer = keras_tok.WordPieceTokenizer.train([" ".join(words)] * 2, 5 + 3 * letter_count)
    assert sorted(tokenizer.get_vocabulary()[-letter_count:]) == words


@for_each_class
def test_insufficient_text_gives_a_smaller_vocabulary(tokenizer_class):
    with expect_size_warning() as caught:
        tokenizer = tokenizer_class.train(["The tea is hot.", "The pot is not."], 8000)
    assert f"{tokenizer.vocabulary_size()} tokens" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert tokenizer.detokenize(tokenizer("The pot is hot")) == "The pot is hot"


@for_each_class
@pytest.mark.parametrize("separator", [" ", ""])
def test_long_line_is_not_skipped(tokenizer_class, separator):
    words = random.Random(0).choices(["чай", "кава", "сік", "вода"], k=3000)
    line = separator.join([*words, "щ"])
    assert len(line.encode()) > 20_000
    with warnings.catch_warnings(action="ignore"):
        tokenizer = tokenizer_class.train([line], 300)
    assert tokenizer.detokenize(tokenizer("щ")) == "щ"
    assert len(tokenizer(line[-7000:])) < 7000 / 2


@for_each_class
def test_characters_that_the_trainer_reserves_are_text(tokenizer_class):
    with expect_size_warning():
        tokenizer = tokenizer_class.train(["tea\tpot ▅ ▁ \0 <unk> ⁇ \U00010001 щ"], 999)
    assert tokenizer.detokenize(tokenizer("щ \U00010001")) == "щ \U00010001"


@for_each_class
def test_size_error_gives_the_minimum(tokenizer_class):
    # 5 special tokens, and then: 3 letters in two forms; 256 bytes; 3 letters and ▁.
    minimum = {WORD_PIECE: 11, BYTE_PAIR: 261, SENTENCE_PIECE: 9}[tokenizer_class]
    for size in (2, minimum - 1):
        with pytest.raises(ValueError, match=f"alone take {minimum}"):
            tokenizer_class.train(["tea"], size)
    assert (
        tokenizer_class.train(
            ["tea", "ate"], minimum + (tokenizer_class is BYTE_PAIR)
        ).vocabulary_size()
        >= minimum
    )


@for_each_class
def test_invalid_arguments_fail_before_any_text_is_read(tokenizer_class):
    data = iter(TEXT)
    for size, options in [
        (0, {}),
        (500.0, {}),
        (2**40, {}),
        (500, {"lower_case": True}),
        (500, {"special_tokens": "<x>"}),
        (500, {"special_tokens": {"<x>": 7}}),
        (500, {"character_coverage": 0.5}),
    ]:
        with pytest.raises(
            (TypeError, ValueError), match=next(iter(options), "vocabulary_size")[-6:]
        ):
            tokenizer_class.train(data, size, **options)
    assert next(data) == TEXT[0]
    for empty in ([], ["", ""], get_trained(tokenizer_class).special_tokens[:5]):
        with pytest.raises(ValueError, match="has no text"):
            tokenizer_class.train(empty, 500)


@pytest.mark.parametrize("tokenizer_class", [WORD_PIECE, SENTENCE_PIECE])
def test_character_coverage_excludes_rare_characters(tokenizer_class):
    assert "ї" not in tokenizer_class.train(TEXT, 500, character_coverage=0.99).get_vocabulary()
    assert "ї" in get_trained(tokenizer_class).get_vocabulary()


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_byte_fallback_is_lossless(model_type):
    tokenizer = SENTENCE_PIECE.train(TEXT, 600, model_type=model_type, byte_fallback=True)
    text = "the\t東京\n😀"
    assert tokenizer.vocabulary_size() == 600
    assert tokenizer.detokenize(tokenizer(text)) == text


def test_large_text_is_sampled_from_the_whole_corpus():
    data = [*ENGLISH[:150], *[UKRAINIAN] * 200]
    with pytest.warns(UserWarning, match=r"random sample of [78],\d+ .* max_sample_bytes=8,192"):
        first, second = (SENTENCE_PIECE.train(data, 200, max_sample_bytes=8192) for _ in range(2))
    assert first._spec == second._spec
    assert {"▁the", "ї"} <= set(first.get_vocabulary())


@for_each_class
def test_held_out_text_is_as_short_as_with_the_reference(tokenizer_class):
    text, held_out = ENGLISH[:1000:2], ENGLISH[1:1000:2]
    if tokenizer_class is SENTENCE_PIECE:
        proto = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text), model_writer=proto, vocab_size=1000, minloglevel=2
        )
        expected = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue()).encode(
            held_out
        )
    else:
        reference = (
            tokenizers.BertWordPieceTokenizer(lowercase=False)
            if tokenizer_class is WORD_PIECE
            else tokenizers.ByteLevelBPETokenizer()
        )
        special_tokens = get_trained(tokenizer_class).special_tokens[:5]
        reference.train_from_iterator(
            text, 1000, 0, special_tokens=special_tokens, show_progress=False
        )
        expected = reference.encode_batch(held_out, add_special_tokens=False)
    token_count = sum(map(len, tokenizer_class.train(text, 1000)(held_out)))
    assert token_count <= 1.01 * sum(map(len, expected))


@for_each_class
def test_training_prints_nothing_without_a_terminal(tokenizer_class, capfd):
    tokenizer_class.train(TEXT, 500)
    assert capfd.readouterr() == ("", "")


@for_each_class
def test_file_names_and_invalid_utf8_are_rejected(tokenizer_class, tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_bytes("Café au lait".encode("cp1252"))
    with pytest.raises(TypeError, match="file names"):
        tokenizer_class.train([str(path)], 300)
    with pytest.raises(ValueError, match="not UTF-8"):
        tokenizer_class.train(tf.data.TextLineDataset(str(path)), 300)


def test_training_in_a_subprocess_gives_the_same_spec(monkeypatch):
    expected = get_trained(SENTENCE_PIECE)._spec
    monkeypatch.setattr(learning, "_MAX_IN_PROCESS_CHARACTERS", 0)
    assert SENTENCE_PIECE.train(TEXT, 500, special_tokens=["<x>"])._spec == expected
