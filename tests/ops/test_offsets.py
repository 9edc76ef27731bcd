"""Offsets and word ids, and the independence of each row from the other rows of its batch."""

import pytest

import keras_tok
from tests import models
from tests.harness import convert_to_python, run_eagerly
from tests.texts import PLAIN, SENTENCES, generate_random_texts

USER_DEFINED_SYMBOLS = "<url>,<sep>,ﬁx,a▁b"
TOKENIZER_BUILDERS = {
    "WordPiece": lambda: models.build_tiny_tokenizer("word_piece", strip_accents=True),
    "byte-pair": lambda: models.load_pretrained("modernbert"),
    "Unigram": lambda: models.load_pretrained("t5"),
    **{
        f"{model_type} proto": lambda model_type=model_type: keras_tok.SentencePieceTokenizer(
            models.train_proto(model_type=model_type, user_defined_symbols=USER_DEFINED_SYMBOLS)
        )
        for model_type in ("unigram", "bpe")
    },
}
HUB_TOKENIZERS = ("byte-pair", "Unigram")
# Each text triggers a branch that other text skips: Unicode normalization, multi-character rules,
# invalid UTF-8, extra spaces, added tokens, long words and parallel merging.
SLOW_PATH_TEXTS = [
    "e\u0301",
    "\U0001d165\u302e",
    b"\xff",
    "a   b ",
    "<x> <sep>",
    "0a9f" * 200,
    " ".join(SENTENCES * 9),
]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.hub] * (name in HUB_TOKENIZERS))
        for name in TOKENIZER_BUILDERS
    ],
)
def test_row_is_unaffected_by_slow_path_text_in_its_batch(name):
    tokenizer = TOKENIZER_BUILDERS[name]().with_added_tokens(["<x>"])
    texts = [
        "see <url> now",
        "a ﬁx",
        *generate_random_texts(25, [*PLAIN, "<url>", "<sep>", "<x>", "a b"]),
    ]

    def tokenize_rows(batch):
        options = {"special_tokens_in_strings": True}
        columns = (
            *tokenizer.tokenize_with_offsets(batch, **options),
            tokenizer.tokenize_with_word_ids(batch, **options)[1],
        )
        return list(zip(*columns, strict=True))

    expected = [tokenize_rows([text])[0] for text in texts]
    for slow_path_text in SLOW_PATH_TEXTS:
        assert [tokenize_rows([slow_path_text, text])[1] for text in texts] == expected, (
            slow_path_text
        )


@run_eagerly()
def test_user_defined_piece_spans_its_whole_text():
    tokenizer, text = TOKENIZER_BUILDERS["bpe proto"](), "see <url> ﬁx"
    ids, starts, ends = tokenizer.tokenize_with_offsets(text)
    spans = {
        tokenizer.id_to_token(i): text[start:end]
        for i, start, end in zip(ids, starts, ends, strict=True)
    }
    assert (spans["<url>"], spans["ﬁx"]) == ("<url>", "ﬁx")


@pytest.mark.hub
@run_eagerly()
def test_prefix_space_of_a_presplit_word_does_not_shift_its_offsets():
    preprocessor = keras_tok.TokenClassificationPreprocessor(
        models.load_pretrained("roberta"), None, extra_features=["offsets"]
    )
    start_offsets = convert_to_python(preprocessor(["We", "love", "okapis"])["start_offsets"])
    assert start_offsets[1:-1] == [0, 0, 0, 2, 4]
