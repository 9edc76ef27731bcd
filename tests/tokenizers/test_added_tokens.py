"""Added tokens get new ids, match literally, and decode to the original text."""

import copy
import random

import keras
import pytest
import tensorflow as tf

import keras_tok
from tests import models
from tests.harness import assert_execution_modes_match, run_eagerly
from tests.texts import assert_like_reference, generate_random_texts

WHITESPACE_PRESERVING = models.mark_hub_models(
    "gpt2", "roberta", "t5", "xlm-r", "byte_pair", "sentence_piece"
)


def get_tokenizer(name):
    is_tiny = name in models.TOKENIZER_TYPES
    return models.get_tiny_tokenizer(name) if is_tiny else models.load_pretrained(name)


def round_trip(tokenizer, texts, **options):
    return tokenizer.detokenize(
        tokenizer.tokenize(texts, special_tokens_in_strings=True), **options
    )


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", WHITESPACE_PRESERVING)
@pytest.mark.parametrize("special", [True, False])
def test_added_tokens_round_trip_without_extra_spaces(name, special):
    tokenizer = get_tokenizer(name).with_added_tokens(["<special:0>", "<x>"], special=special)
    texts = ["<special:0>word1 word2", "a <x> b", "a<x>b", "a <x>b", "<x> a", "a <x> <x><x>", "<x>"]
    assert round_trip(tokenizer, texts) == texts
    assert (tokenizer.token_to_id("<x>") in tokenizer(["a <x>"])[0]) != special


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_added_tokens_get_next_ids_in_new_tokenizer(tokenizer_type):
    original = models.build_tiny_tokenizer(tokenizer_type, sequence_length=3)
    original_size = original.vocabulary_size()
    extended = original.with_added_tokens(["<a>", "<b>", "<a>"])
    assert (original.vocabulary_size(), extended.vocabulary_size()) == (
        original_size,
        original_size + 2,
    )
    ids = extended.tokenize("<b><a><b><a>", special_tokens_in_strings=True)
    assert ids.numpy().tolist() == [original_size + 1, original_size, original_size + 1]


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_added_tokens_match_literally_and_longest_first(tokenizer_type):
    tokens = ["<a", "<a>", "<a><b>", ".*", r"\1", "((", "\\\\", "[x-z]", "Ünï", "\n\n"]
    tokenizer = models.get_tiny_tokenizer(tokenizer_type).with_added_tokens(tokens, special=True)
    ids = [[tokenizer.token_to_id(token)] for token in tokens]
    assert tokenizer.tokenize(tokens, special_tokens_in_strings=True) == ids
    non_matches = ["y", "<A>", "ünï"]
    assert tokenizer.tokenize(non_matches, special_tokens_in_strings=True) == tokenizer(non_matches)


@pytest.mark.hub
def test_ten_thousand_overlapping_tokens_match_reference(capfd, tmp_path):
    generator = random.Random(0)
    tokens = [
        "".join(generator.choices("abcé<", k=generator.randint(3, 12))) for _ in range(10_000)
    ]
    tokenizer = models.load_pretrained("gpt2").with_added_tokens(tokens, special=False)
    reference = models.load_reference("gpt2")
    reference.add_tokens(tokens)
    texts = generate_random_texts(1000, [*"abcé< ", *tokens[:50]])
    with run_eagerly():
        assert_like_reference(tokenizer, reference, texts)
    assert_execution_modes_match(tokenizer, texts[:50], tmp_path)
    assert "out of memory" not in capfd.readouterr().err


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize(
    "name", models.mark_hub_models("bert", "roberta", "xlm-r", *models.TOKENIZER_TYPES)
)
def test_mask_token_decodes_as_a_word(name):
    tokenizer = get_tokenizer(name)
    mask = tokenizer.id_to_token(tokenizer.mask_token_id)
    texts = [f"the {mask} is", f"{mask} is", f"the {mask} {mask}"]
    assert round_trip(tokenizer, texts) == texts
    *first, _, last = tokenizer(["the of is"])[0]
    assert tokenizer.detokenize([*first, tokenizer.mask_token_id, last]) == texts[0]
    assert round_trip(tokenizer, texts[:1], skip_special_tokens=True) == ["the is"]


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_text_does_not_produce_word_that_became_special(tokenizer_type):
    tokenizer = models.get_tiny_tokenizer(tokenizer_type)
    (word_id,) = tokenizer([" the"])[0]
    tokenizer = tokenizer.with_added_tokens([tokenizer.id_to_token(word_id)], special=True)
    assert not any(word_id in row for row in tokenizer([" the", *models.ENGLISH[:200]]))


@pytest.mark.usefixtures("eager_execution")
def test_ordinary_token_ignores_case_in_uncased_model():
    tokenizer = models.get_tiny_tokenizer("word_piece").with_added_tokens(
        ["COVID-19"], special=False
    )
    assert tokenizer(["covid-19", "Covid-19"]) == [[tokenizer.token_to_id("COVID-19")]] * 2


@pytest.mark.usefixtures("eager_execution")
def test_pad_and_end_tokens_are_configurable():
    tokenizer = keras_tok.WordPieceTokenizer(
        ["[UNK]", "a", "_"], pad_token="_", end_token="$", add_eos=True, sequence_length=3
    )
    assert tokenizer(["a", "a a a a"]).numpy().tolist() == [[1, 3, 2], [1, 1, 3]]


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_add_prefix_space_overrides_model_default():
    t5 = models.load_pretrained("t5", add_prefix_space=False)
    assert [t5.id_to_token(i) for i in t5(["ing the"])[0]] == ["ing", "▁the"]
    roberta = models.load_pretrained("roberta", add_prefix_space=True)
    assert roberta(["Tea", " Tea"]) == models.load_pretrained("roberta")([" Tea", " Tea"])
    assert roberta.tokenize_with_offsets(["Tea is"])[1:] == ([[0, 4]], [[3, 6]])


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_byte_pair_round_trips_any_text():
    tokenizer = models.load_pretrained("gpt2")
    texts = generate_random_texts(3000)
    assert tokenizer.detokenize(tokenizer(texts)) == texts


@pytest.mark.parametrize("tokens", ["<x>", [""], [3]])
def test_invalid_tokens_raise(tokens):
    with pytest.raises((TypeError, ValueError), match="Expected"):
        models.get_tiny_tokenizer("word_piece").with_added_tokens(tokens)


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_added_character_of_byte_alphabet_round_trips():
    tokenizer = models.load_pretrained("gpt2").with_added_tokens(["é", "£", "Ġ"], special=False)
    assert tokenizer.detokenize(tokenizer("café £5 Ġ 领")) == "café £5 Ġ 领"
    assert tokenizer("é") == [tokenizer.token_to_id("é")]


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_new_end_token_replaces_old_one_in_template():
    preprocessor = keras_tok.TextPreprocessor(
        models.load_pretrained("t5", end_token="<stop>"), None
    )
    assert preprocessor("hi")["token_ids"].numpy().tolist() == [7102, 32100]


def test_word_without_special_argument_raises():
    with pytest.raises(ValueError, match="word or a control token"):
        models.get_tiny_tokenizer("word_piece").with_added_tokens(["covid19"])


@pytest.mark.usefixtures("eager_execution")
def test_single_word_token_does_not_match_inside_word():
    tokenizer = models.get_tiny_tokenizer("byte_pair").with_added_tokens(
        ["okapi"], special=False, single_word=True
    )
    token_id = tokenizer.token_to_id("okapi")
    assert [token_id in ids for ids in tokenizer(["an okapi.", "okapis"])] == [True, False]


@pytest.mark.usefixtures("eager_execution")
def test_two_special_tokens_can_share_an_id():
    tokenizer = models.build_tiny_tokenizer("byte_pair", special_tokens={"<a>": 500, "<b>": 500})
    assert tokenizer.tokenize("<b><a>", special_tokens_in_strings=True) == [500, 500]
    assert tokenizer.detokenize([500]) == "<a>"


@keras.saving.register_keras_serializable("tests")
class SuffixTokenizer(keras_tok.WordPieceTokenizer):
    def __init__(self, vocabulary, suffix="", **options):
        super().__init__(vocabulary, **options)
        self.suffix = suffix

    def call(self, inputs, **options):
        return super().call(tf.strings.join([inputs, self.suffix]), **options)

    def get_config(self):
        return super().get_config() | {"suffix": self.suffix}


@pytest.mark.usefixtures("eager_execution")
def test_subclass_is_kept_by_added_tokens_and_deepcopy():
    tokenizer = SuffixTokenizer(["[UNK]", "tea", "!"], suffix="!").with_added_tokens(
        ["hot"], special=False
    )
    for instance in (tokenizer, copy.deepcopy(tokenizer)):
        assert type(instance) is SuffixTokenizer and instance("hot tea") == [3, 1, 2]


@pytest.mark.parametrize(
    ("tokenizer_type", "token"),
    [
        ("word_piece", "##ою"),
        ("byte_pair", "ÐºÐ¾"),
        ("byte_pair", "Ġtea"),
        ("sentence_piece", "▁tea"),
    ],
)
def test_subword_notation_raises(tokenizer_type, token):
    tokenizer = models.get_tiny_tokenizer(tokenizer_type)
    with pytest.raises(ValueError, match="extend_vocabulary"):
        tokenizer.with_added_tokens([token], special=False)
    tokenizer.with_added_tokens(["café", "čaj", "ко", "###"], special=False)
