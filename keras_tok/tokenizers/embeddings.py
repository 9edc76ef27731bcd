"""Adds rows to an embedding matrix for the new tokens of an extended tokenizer."""

import functools
import reprlib

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from keras_tok.layers.tracing import run_on_cpu
from keras_tok.layers.types import Tensor
from keras_tok.spec import BPE, TokenizerSpec, WordLevel, WordPiece
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.training.segmentation import Segmenter, convert_tokens_to_words, get_affixes


@run_on_cpu
def extend_embeddings(
    matrix: npt.ArrayLike | Tensor | keras.Variable, tokenizer: Tokenizer, extended: Tokenizer
) -> np.ndarray:
    """Returns a copy of `matrix` with a row for each token that `extended` adds to `tokenizer`.

    A new row is the mean of the rows of the tokens into which `tokenizer` splits the new token.

    Args:
        matrix: Floating-point weights whose first axis is the token id, such as embeddings or an
            output bias. If it has more rows than `tokenizer` has tokens, new tokens take those
            first.
        tokenizer: The tokenizer that `matrix` was trained with.
        extended: The result of its `extend_vocabulary` or `with_added_tokens`, or of several calls.

    Returns:
        An array of the same dtype, with `max(len(matrix), extended.vocabulary_size())` rows.

    Raises:
        ValueError: If `matrix` has too few rows, or `extended` does not keep the old ids.

    >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "o", "##k"])
    >>> extended = tok.extend_vocabulary(["ok"], 1)
    >>> keras_tok.extend_embeddings([[0.0], [1.0], [4.0]], tok, extended).tolist()
    [[0.0], [1.0], [4.0], [2.5]]
    """
    _check_is_extension(tokenizer, extended)
    old_count, new_count = tokenizer.vocabulary_size(), extended.vocabulary_size()
    old_rows = _convert_matrix(matrix, old_count)
    result = np.zeros((max(len(old_rows), new_count), *old_rows.shape[1:]), old_rows.dtype)
    result[: len(old_rows)] = old_rows

    @functools.cache
    def compute_mean_row() -> np.ndarray:
        return old_rows[:old_count].mean(0, np.float64)

    for token_id, old_ids in _split_new_tokens(tokenizer, extended._spec).items():
        # A model without an unknown token drops unknown characters, which may leave no token.
        result[token_id] = old_rows[old_ids].mean(0, np.float64) if old_ids else compute_mean_row()
    return result


def _check_is_extension(tokenizer: Tokenizer, extended: Tokenizer) -> None:
    for name, value in (("tokenizer", tokenizer), ("extended", extended)):
        if not isinstance(value, Tokenizer):
            raise TypeError(
                f"Received {name}={reprlib.repr(value)}. Expected a keras_tok tokenizer."
            )
    new_tokens = extended.get_vocabulary()
    for token_id, token in enumerate(tokenizer.get_vocabulary()):
        if token_id >= len(new_tokens) or token not in ("", new_tokens[token_id]):
            raise ValueError(
                f"`tokenizer` has {token!r} at the id {token_id}, but `extended` does not. Pass "
                "the original tokenizer first, and then the result of its `extend_vocabulary`."
            )


def _convert_matrix(matrix: object, token_count: int) -> np.ndarray:
    is_array = isinstance(matrix, np.ndarray | list | tuple)
    rows = np.asarray(matrix if is_array else keras.ops.convert_to_numpy(matrix))
    if "float" not in rows.dtype.name:  # NumPy does not classify bfloat16 as floating.
        raise TypeError(
            f"Received a matrix with dtype={rows.dtype.name!r}. Expected floating-point weights. "
            "Extend a model before you quantize it."
        )
    if not rows.ndim or len(rows) < token_count:
        raise ValueError(
            f"Received a matrix with shape={rows.shape}. Expected a row for each of the "
            f"{token_count} tokens of `tokenizer`. Pass the tokenizer that the model was trained "
            "with, and transpose a matrix that has a column for each token."
        )
    return rows


def _split_new_tokens(tokenizer: Tokenizer, extended: TokenizerSpec) -> dict[int, list[int]]:
    """Returns the old ids of each new token, by its id."""
    spec, tokens = tokenizer._spec, extended.vocabulary.tokens
    old_tokens = spec.vocabulary.tokens
    new_ids = [i for i, token in enumerate(tokens) if token and old_tokens[i : i + 1] != (token,)]
    contents = {extended.vocabulary.ids[t.entry]: t.content for t in extended.vocabulary.added}
    added = {token_id: contents[token_id] for token_id in new_ids if token_id in contents}
    old_ids = _split_learned_tokens(spec, extended, [i for i in new_ids if i not in added])
    if added:  # An added token is text, which must be normalized and pre-tokenized too.
        rows = tf.constant(list(added.values()))
        ids, row_splits, *_ = tokenizer._pipeline.encode(rows, match_special=False)
        old_ids |= zip(added, _split_rows(ids.numpy(), row_splits.numpy()), strict=True)
    return old_ids


def _split_learned_tokens(
    spec: TokenizerSpec, extended: TokenizerSpec, new_ids: list[int]
) -> dict[int, list[int]]:
    model, tokens, ids = extended.model, extended.vocabulary.tokens, extended.vocabulary.ids
    if isinstance(spec.model, WordLevel):
        return {token_id: [spec.model.unknown_id] for token_id in new_ids}

    # A listed merge names its parts. That also covers a token with an affix, which is not a word.
    merges = model.merges if isinstance(model, BPE) else ()
    prefix_length, pending_ids, parts = len(get_affixes(model)[0]), set(new_ids), {}
    for left, right in zip(merges[::2], merges[1::2], strict=True):
        if (product := ids.get(tokens[left] + tokens[right][prefix_length:])) in pending_ids:
            parts[product] = left, right

    old_ids: dict[int, list[int]] = {}
    if unmerged_ids := [token_id for token_id in new_ids if token_id not in parts]:
        unmerged = [tokens[token_id] for token_id in unmerged_ids]
        if isinstance(model, WordPiece):  # It reads "##s" as the rest of a word.
            words = list(map(str.encode, unmerged))
        else:
            words = convert_tokens_to_words(spec, unmerged)
        segmentation = Segmenter(spec, words).segment()
        rows = _split_rows(segmentation.ids, segmentation.row_splits)
        old_ids |= zip(unmerged_ids, rows, strict=True)

    def expand_token(token_id: int) -> list[int]:
        if token_id in parts:
            return [old_id for part in parts[token_id] for old_id in expand_token(part)]
        return old_ids.get(token_id, [token_id])

    return {token_id: expand_token(token_id) for token_id in new_ids}


def _split_rows(values: np.ndarray, row_splits: np.ndarray) -> list[list[int]]:
    """[1, 2, 3], [0, 2, 3] -> [[1, 2], [3]]"""
    return [row.tolist() for row in np.split(values, row_splits[1:-1])]
