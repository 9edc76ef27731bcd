"""Parses SentencePiece's precompiled table of normalization rules.

The table holds the trie's byte count, a double-array trie from input strings to offsets, and a pool
of replacements at those offsets. `sentencepiece` can list the rules too, but it is slow, and it
hangs if the trie has a cycle.
"""

import base64
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from keras_tok.spec import SPACE_SYMBOL
from keras_tok.spec.normalizers import Normalizer, Precompiled

# The paths of the default table total under a tenth of `_MAX_BYTES`.
_MAX_DEPTH, _MAX_BYTES = 1000, 2**25
_ENDS_KEY, _IS_VALUE = 1 << 8, 1 << 31


@functools.lru_cache(maxsize=2)
def parse_precompiled_rules(charsmap: str) -> tuple[dict[int, str], dict[str, str]]:
    """Returns the single-character and multi-character rules of a base64 `charsmap`."""
    try:
        table = base64.b64decode(charsmap)
        trie_size = int.from_bytes(table[:4], "little")
        pool = table[4 + trie_size :]
        read_replacement = functools.cache(
            lambda offset: pool[offset : pool.index(0, offset)].decode()
        )
        character_rules: dict[int, str] = {}
        sequence_rules: dict[str, str] = {}
        for keys, offsets in _iterate_trie_entries(
            np.frombuffer(table, "<u4", trie_size // 4, 4).astype(np.int64)
        ):
            sequence_rules.update(zip(keys, map(read_replacement, offsets), strict=True))
            character_rules |= {ord(key): sequence_rules.pop(key) for key in keys if len(key) == 1}
    except (ValueError, IndexError) as error:
        raise ValueError(
            "The normalizer 'Precompiled' has a corrupt table, which is truncated or has a cycle. "
            "Download the file again."
        ) from error
    return character_rules, sequence_rules


def _iterate_trie_entries(units: np.ndarray) -> Iterator[tuple[list[str], list[int]]]:
    """Yields the trie's keys and values, grouped by key length. Each unit encodes one edge."""
    indices, labels = np.arange(len(units)), units & 0xFF
    sources, targets = indices ^ labels, indices ^ (units >> 10) << ((units & 0x200) >> 6)
    (edges,) = np.nonzero((units < _IS_VALUE) & (labels > 0))
    edges = edges[np.argsort(sources[edges], kind="stable")]
    edge_splits = np.searchsorted(sources[edges], np.arange(len(units) + 1))

    nodes, paths, total_bytes = targets[[0]], np.zeros((1, 0), np.uint8), 0
    for depth in range(1, _MAX_DEPTH):
        counts = edge_splits[nodes + 1] - edge_splits[nodes]
        total_bytes += depth * counts.sum()
        if not counts.any():
            return
        if total_bytes > _MAX_BYTES:
            break
        shifts = np.repeat(edge_splits[nodes + 1] - np.cumsum(counts), counts)
        next_edges = edges[np.arange(len(shifts)) + shifts]
        nodes = targets[next_edges]
        paths = np.column_stack([np.repeat(paths, counts, 0), labels[next_edges].astype(np.uint8)])
        is_key = units[next_edges] & _ENDS_KEY > 0
        keys = np.pad(paths[is_key], [(0, 0), (0, 1)]).tobytes().decode().split("\0")[:-1]
        yield keys, (units[nodes[is_key]] % _IS_VALUE).tolist()
    raise ValueError(f"The trie exceeds depth {_MAX_DEPTH} or {_MAX_BYTES} bytes of paths.")


def removes_space_symbol(normalizers: Sequence[Normalizer]) -> bool:
    """Returns whether the output of the last normalizer is guaranteed to contain no ▁."""
    match normalizers:
        case [*_, Precompiled(charsmap, protected)]:
            character_rules, sequence_rules = parse_precompiled_rules(charsmap)
            output_text = "".join([*character_rules.values(), *sequence_rules.values(), *protected])
            return ord(SPACE_SYMBOL) in character_rules and SPACE_SYMBOL not in output_text
    return False
