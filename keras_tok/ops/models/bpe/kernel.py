"""Runs BPE in the SentencePiece kernel, which is exact and O(n log n) in the worst case.

The kernel merges any two adjacent symbols whose concatenation is a piece. With only the tokens of
`merge_trees` as pieces, each scored by the rank of its last merge, it is equivalent to applying
the list of merges.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import take
from keras_tok.ops.core.control_flow import run_loop
from keras_tok.ops.models.symbol_kernel import SymbolKernel

type MergeFunction = Callable[[tf.Tensor], tf.Tensor]  # units -> symbols

_FIRST_CODE_POINT = 0x10000  # Symbol s is passed to the kernel as this code point plus s.
_MIN_WINDOW_UNITS, _MAX_WINDOW_COUNT = 8192, 256
_OVERLAP_TOKENS = 64


class KernelMerger(SymbolKernel):
    """Merges symbols in the kernel.

    Symbol `first_product + i` is `products[i]`, a string of keys of `unit_symbols`.
    """

    def __init__(
        self,
        unit_symbols: Mapping[str, int],
        products: Sequence[str],
        ranks: np.ndarray,
        first_product: int,
    ) -> None:
        code_points = {
            ord(unit): _FIRST_CODE_POINT + symbol for unit, symbol in unit_symbols.items()
        }
        pieces = [chr(_FIRST_CODE_POINT + symbol) for symbol in range(first_product)]
        pieces += [product.translate(code_points) for product in products]
        scores = np.concatenate([np.zeros(first_product), -1.0 - ranks])
        super().__init__("BPE", pieces, scores, unit_count=first_product)
        self._unit_counts = tf.constant([1] * first_product + list(map(len, products)))

    def merge_in_windows(self, merge: MergeFunction, units: tf.Tensor) -> tf.Tensor:
        """Computes `merge(units)` in windows, since the kernel allocates 150 bytes per unit.

        `units` start with `WORD_END`. Each window overlaps the previous one by `_OVERLAP_TOKENS`.
        If it reproduces the first token of the overlap, no merge crosses that token. Otherwise,
        all units are merged again in a single window.
        """
        unit_count = tf.size(units)

        def merge_next_window(
            symbols: tf.Tensor, end: tf.Tensor, step: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            overlap = symbols[-_OVERLAP_TOKENS:]
            start = end - tf.reduce_sum(take(self._unit_counts, overlap))
            window_symbols = merge(units[start : end + step])
            overlap_matches = tf.equal(window_symbols[0], overlap[0])
            symbols = tf.concat([symbols[:-_OVERLAP_TOKENS], window_symbols], 0)
            symbol_count, end, step = tf.unstack(
                tf.where(overlap_matches, [tf.size(symbols), end + step, step], [1, 1, unit_count])
            )
            return symbols[:symbol_count], end, step

        return run_loop(
            lambda _, end, step: end < unit_count,
            merge_next_window,
            (units[:1], 1, tf.maximum(_MIN_WINDOW_UNITS, unit_count // _MAX_WINDOW_COUNT)),
        )[0]
