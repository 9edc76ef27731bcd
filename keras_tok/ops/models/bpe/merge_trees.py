"""Precomputes, for each token of a vocabulary, the only merge by which BPE can produce it.

If BPE produces a token inside any word, the merges within the token ran in the same order as on
its text alone. A token whose own text does not merge into it is therefore unreachable, and for
each other token only the last merge is relevant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.spec import BPE
from keras_tok.spec.merges import enumerate_merges

MAX_TOKEN_LENGTH = 1024


class MergeTrees(NamedTuple):
    """The last merge of each reachable token, in order of rank. All but `ranks` are token ids."""

    products: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    ranks: np.ndarray


def compute_merge_trees(model: BPE, tokens: Sequence[str]) -> MergeTrees:
    """Finds the last merges. `tokens` is indexed by id, with "" for each token to exclude."""
    ids = dict(zip(tokens, range(len(tokens)), strict=True))
    ids.pop("", None)
    merges = (
        _derive_merges_from_scores(model, ids)
        if model.scores
        else _read_listed_merges(model, tokens, ids)
    )
    indices = _find_last_merges(merges, tokens, ids)
    indices = indices[np.argsort(merges.ranks[indices], kind="stable")]
    return MergeTrees(*(column[indices] for column in merges))


def _read_listed_merges(model: BPE, tokens: Sequence[str], ids: dict[str, int]) -> MergeTrees:
    lefts, rights = model.merges[::2], model.merges[1::2]
    products = np.array(
        [ids.get(tokens[a] + tokens[b], -1) for a, b in zip(lefts, rights, strict=True)], np.int64
    )
    columns = products, np.array(lefts, np.int64), np.array(rights, np.int64), np.arange(len(lefts))
    # If a pair is listed twice, the later rank applies.
    _, reversed_indices = np.unique((columns[1] << 32 | columns[2])[::-1], return_index=True)
    indices = len(lefts) - 1 - reversed_indices
    indices = indices[products[indices] >= 0]
    return MergeTrees(*(column[indices] for column in columns))


def _derive_merges_from_scores(model: BPE, ids: dict[str, int]) -> MergeTrees:
    merge_ids = [ids[token] for merge in enumerate_merges(ids, ids) for token in merge]
    products, lefts, rights = np.array(merge_ids, np.int64).reshape(-1, 3).T
    _, ranks = np.unique(-np.array(model.scores, np.float64)[products], return_inverse=True)
    return MergeTrees(products, lefts, rights, ranks)


def _find_last_merges(merges: MergeTrees, tokens: Sequence[str], ids: dict[str, int]) -> np.ndarray:
    """Runs BPE on all tokens at once, and returns the index of each reachable one's last merge."""
    merge_count = len(merges.ranks)
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    if lengths.max(initial=0) > MAX_TOKEN_LENGTH:
        raise ValueError(
            f"The token with id {lengths.argmax()} has {lengths.max()} characters, but BPE "
            f"supports at most {MAX_TOKEN_LENGTH}. Make it an added token."
        )
    if not merge_count:
        return np.zeros(0, np.int64)
    unit_ids = np.full(unicode.CODE_POINT_COUNT, len(tokens))
    for token, token_id in ids.items():
        if len(token) == 1:
            unit_ids[ord(token)] = token_id
    units = unit_ids[unicode.encode_code_points("".join(tokens))]
    starts = np.cumsum(lengths) - lengths
    merge_table = build_lookup_table(
        merges.lefts << 32 | merges.rights, tf.range(merge_count), default=merge_count
    )
    ranks = np.append(merges.ranks, np.iinfo(np.int32).max)

    # Each iteration appends the tokens of length `width` as rows, then applies one merge per row.
    rows, selected = np.zeros((0, lengths.max()), np.int64), np.zeros(0, np.int64)
    for width in range(lengths.max(), 1, -1):
        rows = np.concatenate([rows, units[starts[lengths == width, None] + np.arange(width)]])
        pairs = merge_table.lookup(tf.constant(rows[:, :-1] << 32 | rows[:, 1:])).numpy()
        best_columns = ranks[pairs].argmin(1)
        selected = pairs[np.arange(len(rows)), best_columns]
        rows, best_columns, selected = (
            array[selected < merge_count] for array in (rows, best_columns, selected)
        )
        rows = np.where(np.arange(width - 1) < best_columns[:, None], rows[:, :-1], rows[:, 1:])
        rows[np.arange(len(rows)), best_columns] = merges.products[selected]
    return selected
