"""`extend_embeddings`."""

import keras
import numpy as np
import pytest

import keras_tok
from tests.training.extended_models import build_pair, list_new_tokens, save_as_reference

pytestmark = pytest.mark.usefixtures("eager_execution")


@pytest.mark.parametrize("name", ["byte_pair", "tiktoken", "unigram", "bpe_with_byte_fallback"])
def test_new_row_is_the_mean_of_the_rows_of_the_reference_tokens(name, tmp_path):
    tokenizer, extended = build_pair(name)
    matrix = np.random.default_rng(0).normal(size=(tokenizer.vocabulary_size(), 4))
    model = save_as_reference(tokenizer, tmp_path).model
    new_rows = [
        matrix[[old.id for old in model.tokenize(token)]].mean(0)
        for token in list_new_tokens(tokenizer, extended)
    ]
    actual = keras_tok.extend_embeddings(matrix, tokenizer, extended)
    np.testing.assert_allclose(actual, [*matrix, *new_rows])


def test_token_with_an_affix_is_split_into_tokens_with_that_affix():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "b", "c", "##b", "##c"])
    extended = tokenizer.extend_vocabulary(["abc bbc cbc я"], 2)
    assert list_new_tokens(tokenizer, extended) == ["я", "##bc"]
    rows = keras_tok.extend_embeddings(2.0 ** np.arange(6), tokenizer, extended)
    assert rows[6:].tolist() == [1, (16 + 32) / 2]

    tokenizer, extended = build_pair("clip")
    old_tokens = np.array(tokenizer.get_vocabulary())
    rows = keras_tok.extend_embeddings(np.eye(len(old_tokens)), tokenizer, extended)
    for token, row in zip(extended.get_vocabulary(), rows, strict=True):
        assert token.endswith("</w>") == any(t.endswith("</w>") for t in old_tokens[row > 0])


def test_added_token_gets_the_mean_of_the_tokens_of_its_text():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "hot", "tea"])
    extended = tokenizer.with_added_tokens(["Hot tea", "\u200b"], special=True)
    rows = keras_tok.extend_embeddings([0.0, 1.0, 8.0], tokenizer, extended)
    assert rows[3:].tolist() == [4.5, 3.0]  # The normalizer removes the second one entirely.


@pytest.mark.parametrize("row_count", [4, 6])
def test_spare_rows_are_reused_and_the_dtype_stays(row_count):
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "##b"])
    extended = tokenizer.extend_vocabulary(["ab ab abb"], 2)
    variable = keras.Variable([[9.0], [1.0], [4.0], *[[7.0]] * (row_count - 3)], dtype="bfloat16")
    rows = keras_tok.extend_embeddings(variable, tokenizer, extended)
    assert rows.dtype.name == "bfloat16"
    assert rows.astype(float).ravel().tolist() == [9, 1, 4, 2.5, 3, 7][: max(row_count, 5)]
    assert variable.numpy()[3, 0] == 7


def test_invalid_arguments_are_rejected():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "a", "##b"])
    extended, matrix = tokenizer.extend_vocabulary(["ab"], 1), np.ones((4, 2))
    with pytest.raises(ValueError, match="'ab' at the id 3"):
        keras_tok.extend_embeddings(matrix, extended, tokenizer)
    with pytest.raises(ValueError, match=r"shape=\(2, 4\)"):
        keras_tok.extend_embeddings(matrix.T, tokenizer, extended)
    with pytest.raises(TypeError, match="dtype='int8'"):
        keras_tok.extend_embeddings(matrix.astype("int8"), tokenizer, extended)
    with pytest.raises(TypeError, match="extended=4"):
        keras_tok.extend_embeddings(matrix, tokenizer, 4)
