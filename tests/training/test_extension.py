"""`extend_vocabulary`, for each model and source format."""

import dataclasses
import itertools
import json
from collections import Counter

import pytest
import tensorflow as tf
import tokenizers
from tokenizers import models, pre_tokenizers

import keras_tok
from keras_tok.spec import PieceLookup, Settings
from keras_tok.training.extension import extend_spec
from tests import harness
from tests.models import (
    ENGLISH,
    load_pretrained,
    train_proto,
)
from tests.training.extended_models import (
    BUILDERS,
    CYRILLIC_LETTERS,
    HELD_OUT,
    TEXT,
    TOKEN_COUNT,
    build_pair,
    list_new_tokens,
    load_from_reference,
    save_as_reference,
)

pytestmark = pytest.mark.usefixtures("eager_execution")


@pytest.mark.parametrize("name", BUILDERS)
def test_extension_appends_tokens_and_keeps_the_ids_of_english(name):
    tokenizer, extended = build_pair(name)
    assert type(extended) is type(tokenizer)
    assert extended.get_vocabulary()[:-TOKEN_COUNT] == tokenizer.get_vocabulary()
    assert (
        len(set(list_new_tokens(tokenizer, extended)) - {*tokenizer.get_vocabulary()})
        == TOKEN_COUNT
    )
    assert extended.special_tokens == tokenizer.special_tokens
    # Both texts have the same digits and punctuation, which must not be merged.
    english = [*ENGLISH[:40], "a <x> teapot<|endoftext|>"]
    assert extended(english) == tokenizer(english)


@pytest.mark.parametrize("name", BUILDERS)
def test_saved_extension_has_the_same_ids_and_reaches_each_new_token(name, tmp_path):
    tokenizer, extended = build_pair(name)
    reference = save_as_reference(extended, tmp_path)
    texts = [*HELD_OUT, *ENGLISH[:10], "теа<x> теа <|endoftext|> teapot 茶"]
    expected = [encoding.ids for encoding in reference.encode_batch(texts, False, False)]
    assert extended(texts, special_tokens_in_strings=True) == expected
    # A token for each letter would give one for each character.
    assert sum(map(len, expected[: len(HELD_OUT)])) < 0.6 * sum(map(len, HELD_OUT))

    model = json.loads(reference.to_str())["model"]
    # A letter may occur in the text only inside longer tokens.
    encodings = reference.encode_batch([*TEXT, *(c + c for c in CYRILLIC_LETTERS)])
    reached = {token for encoding in encodings for token in encoding.tokens}
    # BPE also needs the parts of each token that it reaches.
    for left, right in reversed(model.get("merges", [])):
        if left + right.removeprefix(model["continuing_subword_prefix"] or "") in reached:
            reached |= {left, right}
    assert set(list_new_tokens(tokenizer, extended)) <= reached


@pytest.mark.parametrize(
    "name", [name for name in BUILDERS if name not in ("word_piece", "clip", "prefixed_bpe")]
)
def test_new_text_survives_the_round_trip(name):
    _, extended = build_pair(name)
    assert extended.detokenize(extended(HELD_OUT)) == HELD_OUT


def test_merges_match_a_naive_continuation_of_bpe():
    tokens = ["a", "b", "c", "d", "e", "ab", "Ġ"]
    tokenizer = keras_tok.BytePairTokenizer(tokens, ["a b"])
    # Sums of distinct powers of 2 differ, so pairs tie only if they occur in the same words.
    counts = {("ab", "c"): 1, ("ab", "c", "d"): 2, ("c", "d"): 4, ("c", "d", "e"): 8}
    counts |= {("e", "ab"): 16, ("d", "e"): 32}
    data = ["".join(word) for word, count in counts.items() for _ in range(count)]
    words, expected = {" ".join(word): count for word, count in counts.items()}, []
    for _ in range(5):
        pair_counts = Counter()
        for word, count in words.items():
            pair_counts.update(dict.fromkeys(itertools.pairwise(word.split()), count))
        [((left, right), _)] = pair_counts.most_common(1)
        expected.append(left + right)
        words = {
            f" {word} ".replace(f" {left} {right} ", f" {left}{right} ").strip(): count
            for word, count in words.items()
        }
    assert list_new_tokens(tokenizer, tokenizer.extend_vocabulary(data, 5)) == expected


def test_missing_characters_come_first_by_frequency():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "t"])
    extended = tokenizer.extend_vocabulary(["tя tя tя ж ж tю"], 2)
    assert list_new_tokens(tokenizer, extended) == ["##я", "ж"]


def test_rare_character_is_left_to_byte_fallback():
    tokenizer, _ = build_pair("bpe_with_byte_fallback")
    tokens = tokenizer.extend_vocabulary([*TEXT, "茶", "— " * 500], 60).get_vocabulary()
    assert "щ" in tokens
    assert not {"茶", "—"} & set(tokens)


def test_unknown_punctuation_gets_a_token_only_if_it_is_frequent():
    tokenizer, _ = build_pair("unigram")
    tokens = tokenizer.extend_vocabulary([*TEXT, "茶 ~", "— " * 500], 60).get_vocabulary()
    assert {"茶", "—", "~"} & set(tokens) == {"茶", "—"}


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_added_and_user_defined_tokens_are_not_merged(model_type):
    proto = train_proto(model_type=model_type, user_defined_symbols="чай")
    tokenizer = keras_tok.SentencePieceTokenizer(proto).with_added_tokens(["сік"], special=False)
    with pytest.warns(UserWarning, match="fewer than token_count=99") as caught:
        extended = tokenizer.extend_vocabulary(["дочайдо досікдо <s>"] * 9, 99)
    assert caught[0].filename == __file__
    assert set(list_new_tokens(tokenizer, extended)) - {"▁д"} == {"д", "о", "до", "▁до"}
    tokens = list(map(extended.id_to_token, extended("дочайдосік")))
    assert tokens == ["▁до", "чай", "до", "сік"]


def test_special_token_is_not_learned_from_text_that_normalizes_to_it():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "o", "##k"], special_tokens=["ok"])
    with pytest.warns(UserWarning, match="gave 0 new tokens"):
        extended = tokenizer.extend_vocabulary(["OK"], 1)
    assert extended("OK") == [1, 2]


def test_extension_keeps_sampling():
    tokenizer = keras_tok.BytePairTokenizer(["a", "b", "ab"], ["a b"], sampling_alpha=0.5)
    extended = tokenizer.extend_vocabulary(["abb"], 1)
    assert extended("abb") == [3]
    samples = extended(["abb"] * 200, training=True)
    assert set(map(tuple, samples)) == {(0, 1, 1), (2, 1), (3,)}


def test_added_token_before_an_extension_is_still_decoded_as_text():
    tokenizer = build_pair("byte_pair")[0].with_added_tokens(["café"], special=False)
    extended = tokenizer.extend_vocabulary(["чай"], 2)
    assert extended.detokenize(extended("café чай")) == "café чай"


def test_word_level_model_gets_the_most_frequent_words():
    reference = tokenizers.Tokenizer(models.WordLevel({"?": 0, "tea": 1}, "?"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    extended = load_from_reference(reference).extend_vocabulary(["tea tea tea a b b c c c"], 2)
    assert extended("tea a b c") == [1, 0, 3, 2]


def test_extension_can_be_extended_and_takes_the_data_of_train(tmp_path):
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "##b", "##c"], sequence_length=2)
    path = tmp_path / "text.txt"
    path.write_text("ab ab abc")
    first = tokenizer.extend_vocabulary(path, 1).with_added_tokens(["<x>"])
    second = first.extend_vocabulary(tf.data.TextLineDataset(str(path)), 1)
    assert list_new_tokens(tokenizer, second) == ["ab", "<x>", "abc"]
    assert harness.convert_to_python(second("abc ab a")) == [6, 4]
    assert tokenizer.vocabulary_size() == 4


def test_new_token_does_not_become_a_stop_token():
    spec = keras_tok.WordPieceTokenizer(["[UNK]", "a", "##b"])._spec
    spec = dataclasses.replace(spec, settings=Settings(stop_token_ids=(0, 3)))
    assert extend_spec(spec, ["ab"], 1).stop_token_ids == [0]


def test_invalid_arguments_are_rejected():
    tokenizer, _ = build_pair("word_piece")
    for token_count in (0, 1.0, True, 2**40):
        with pytest.raises(ValueError, match="token_count="):
            tokenizer.extend_vocabulary(TEXT, token_count)
    with pytest.raises(TypeError, match="single string"):
        tokenizer.extend_vocabulary("corpus.txt", 1)
    with pytest.raises(ValueError, match="has no text"):
        tokenizer.extend_vocabulary([" ", "[CLS]"], 1)
    spec = dataclasses.replace(tokenizer._spec, model=PieceLookup(1, 0, False, ("a",), (-1.0,)))
    with pytest.raises(ValueError, match="Marian"):
        extend_spec(spec, TEXT, 1)


def test_extension_runs_in_every_execution_mode(tmp_path):
    _, extended = build_pair("tiktoken")
    tf.config.run_functions_eagerly(False)
    ids = harness.assert_execution_modes_match(extended, HELD_OUT[:2], tmp_path)
    assert max(ids[0]) >= extended.vocabulary_size() - TOKEN_COUNT


@pytest.mark.hub
@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_transformers_has_the_ids_of_an_extended_pretrained_tokenizer(name, tmp_path):
    import transformers

    tokenizer = load_pretrained(name)
    extended = tokenizer.extend_vocabulary(TEXT, 500)
    extended.save_pretrained(tmp_path)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids = extended(HELD_OUT)
    assert ids == reference(HELD_OUT, add_special_tokens=False)["input_ids"]
    assert sum(map(len, ids)) < 0.6 * sum(tokenizer.count(HELD_OUT))
