"""Finds what an existing vocabulary lacks for a text: characters, and merges of its tokens."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_tok.ops.core import unicode
from keras_tok.ops.models.bpe.merge_trees import compute_merge_trees
from keras_tok.ops.models.symbols import compute_fallback_ids
from keras_tok.spec import BPE, SPACE_SYMBOL, TokenizerSpec, byte_alphabet
from keras_tok.training.learning import choose_first_unit, learn_merges, split_units
from keras_tok.training.segmentation import Segmentation, compute_offsets, get_affixes

# The digits, punctuation, symbols and control characters that languages share: those of ASCII and
# Latin-1, and U+2000 to U+2BFF. The exceptions are the space, ▁, and the two zero-width joiners,
# which are part of Persian and Indic words. A token with one would change the ids of other text.
_SHARED_CHARACTER = re.compile(
    rb"[^A-Za-z \x80-\xff]|\xc2[\x80-\xbf]|\xe2(?!\x80[\x8c\x8d]|\x96\x81)[\x80-\xaf][\x80-\xbf]"
)
_MAX_TOKEN_BYTES = 256  # WordPiece's kernel takes no longer token.
# By Zipf's law, the token of rank r occurs about once in every r * _ZIPF_FACTOR characters.
_ZIPF_FACTOR = 16


class Merge(NamedTuple):
    token: str
    left: str
    right: str


def find_missing_characters(
    spec: TokenizerSpec, words: Sequence[bytes], counts: np.ndarray, limit: int
) -> list[str]:
    """Returns at most `limit` tokens for characters that have none, the most frequent first.

    A shared character, or one that byte fallback encodes, must be as useful as the last of `limit`
    merges would be.
    """
    token_counts = _count_character_tokens(spec, words, counts)
    minimum_gain = token_counts.total() / (limit * _ZIPF_FACTOR)
    missing = []
    for (token, character), count in token_counts.most_common():
        is_shared = not spec.reads_bytes and _SHARED_CHARACTER.match(character.encode())
        if spec.model.byte_fallback:
            is_useful = not is_shared and count * (len(character.encode()) - 1) >= minimum_gain
        else:
            is_useful = not is_shared or count >= minimum_gain
        if is_useful and token not in spec.vocabulary.ids:
            missing.append(token)
    return missing[:limit]


def _count_character_tokens(
    spec: TokenizerSpec, words: Sequence[bytes], counts: np.ndarray
) -> collections.Counter[tuple[str, str]]:
    """[b"aa"], [3] -> {("a", "a"): 3, ("##a", "a"): 3}, for WordPiece."""
    data, offsets = b"".join(words), compute_offsets(words)
    weights = np.repeat(counts, np.diff(offsets))
    code_points = np.frombuffer(data, np.uint8).astype(np.int64)
    if not spec.byte_level:
        character_starts = np.flatnonzero(code_points & 0xC0 != 0x80)
        weights, offsets = weights[character_starts], character_starts.searchsorted(offsets)
        code_points = unicode.encode_code_points(data.decode()).astype(np.int64)

    # A key is the code point, then one bit for the prefix and one for the suffix.
    prefix, suffix = get_affixes(spec.model)
    keys = 4 * code_points
    if prefix:
        keys += 2
        keys[offsets[:-1]] -= 2
    if suffix:
        keys[offsets[1:] - 1] += 1
    totals = np.bincount(keys, weights)
    token_counts = collections.Counter[tuple[str, str]]()
    for key in np.flatnonzero(totals).tolist():
        character = byte_alphabet.ALPHABET[key // 4] if spec.byte_level else chr(key // 4)
        token = prefix * (key // 2 % 2) + character + suffix * (key % 2)
        token_counts[token, character] = int(totals[key])
    return token_counts


def generate_merges(
    spec: TokenizerSpec,
    words: Sequence[bytes],
    counts: np.ndarray,
    segmentation: Segmentation,
    expected_count: int,
) -> Iterator[Merge]:
    """Yields the merges with which BPE continues from `segmentation`, the most frequent first.

    Each makes a new token from two that are in `spec` or were yielded before. The trainer runs
    again if more than `expected_count` are requested.
    """
    runs, unit_tokens = _count_mergeable_runs(spec, words, counts, segmentation)
    prefix, _ = get_affixes(spec.model)
    available, limit = dict(unit_tokens), expected_count
    existing = spec.vocabulary.ids.keys() | spec.vocabulary.added_by_content.keys()
    while runs:
        products = learn_merges(list(runs), runs.values(), limit)
        for product, left, right in _derive_merges([*unit_tokens, *products]):
            if left in available and right in available:
                token = available[left] + available[right][len(prefix) :]
                if token not in existing and len(token.encode()) <= _MAX_TOKEN_BYTES:
                    available[product] = token
                    existing.add(token)
                    yield Merge(token, available[left], available[right])
        if len(products) < limit:
            return
        limit *= 2


def _derive_merges(tokens: list[str]) -> Iterator[Merge]:
    """["a", "b", "ab"] -> ("ab", "a", "b"). The trainer reports only the product of each merge."""
    model = BPE(len(tokens), scores=tuple(-float(rank) for rank in range(len(tokens))))
    trees = compute_merge_trees(model, tokens)
    for product, left, right in zip(trees.products, trees.lefts, trees.rights, strict=True):
        yield Merge(tokens[product], tokens[left], tokens[right])


def _count_mergeable_runs(
    spec: TokenizerSpec, words: Sequence[bytes], counts: np.ndarray, segmentation: Segmentation
) -> tuple[dict[str, int], dict[str, str]]:
    """Returns the runs of tokens that may merge, with one unit for each token, and those tokens.

    "▁te" "a" "s" "," "x" -> the one run "▁te" "a" "s", which has three units
    """
    ids, row_splits, starts, ends = segmentation
    word_indices = np.repeat(np.arange(len(words)), np.diff(row_splits))
    word_offsets = compute_offsets(words)[word_indices]
    starts, ends = word_offsets + starts, word_offsets + ends
    masked_bytes = _mask_bytes(spec, b"".join(words))

    def contains_byte(value: int) -> np.ndarray:
        count_before = np.cumsum(np.append(False, masked_bytes == value), dtype=np.int32)
        return count_before[ends] > count_before[starts]

    model = spec.model
    unknown_ids = compute_fallback_ids(spec.vocabulary.ids, model.unknown_id, model.byte_fallback)
    is_unmergeable = contains_byte(0) | np.isin(ids, unknown_ids, kind="table")
    is_run_start = is_unmergeable | np.roll(is_unmergeable, 1) | contains_byte(ord(" "))
    is_run_start |= word_indices != np.roll(word_indices, 1)
    is_run_start[:1] = True
    is_in_long_run = ~(is_run_start & np.roll(is_run_start, -1))
    run_counts: dict[str, int] = {}
    if not is_in_long_run.any():
        return run_counts, {}

    is_unit = np.bincount(ids[is_in_long_run]) > 0
    unit_ids = np.flatnonzero(is_unit).tolist()
    first_unit = choose_first_unit(len(unit_ids))
    units = (first_unit + np.cumsum(is_unit) - 1)[ids[is_in_long_run]]
    runs = split_units(units, np.flatnonzero(is_run_start[is_in_long_run]))
    weights = counts[word_indices[is_run_start & is_in_long_run]].tolist()
    for run, weight in zip(runs, weights, strict=True):
        run_counts[run] = run_counts.get(run, 0) + weight
    tokens = spec.vocabulary.tokens
    return run_counts, {chr(unit): tokens[i] for unit, i in enumerate(unit_ids, first_unit)}


def _mask_bytes(spec: TokenizerSpec, data: bytes) -> np.ndarray:
    """Returns `data` with 0 for each byte of a shared character, and a space for each of ▁."""
    widths: np.ndarray | int = 1
    # After a `ByteLevel` pre-tokenizer, as in CLIP, each character of a word encodes one byte.
    is_encoded = spec.reads_bytes and not spec.byte_level
    if is_encoded and (decoded := byte_alphabet.decode_tokens([data.decode()])[0]):
        widths, data = 1 + (unicode.encode_code_points(data.decode()) >= 0x80), decoded
    data = _SHARED_CHARACTER.sub(lambda match: bytes(len(match[0])), data)
    return np.frombuffer(data.replace(SPACE_SYMBOL.encode(), b"   "), np.uint8).repeat(widths)
