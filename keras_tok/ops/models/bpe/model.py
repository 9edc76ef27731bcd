"""The BPE model, over bytes or characters."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core.arrays import take_rows
from keras_tok.ops.core.control_flow import run_branch
from keras_tok.ops.models.bpe.kernel import KernelMerger, MergeFunction
from keras_tok.ops.models.bpe.merge_trees import compute_merge_trees
from keras_tok.ops.models.bpe.parallel import ParallelMerger
from keras_tok.ops.models.bpe.units import UnitFilter, build_units
from keras_tok.ops.models.symbols import (
    FIRST_TOKEN,
    UTF8_BYTES,
    WORD_END,
    SymbolTable,
    compute_fallback_ids,
    find_word_splits,
    replace_words,
)
from keras_tok.ops.models.word_encoder import Pieces
from keras_tok.spec import BPE, byte_alphabet

_PARALLEL_THRESHOLD = 1000  # Above this many units, parallel merging amortizes its op overhead.


class BPEModel(tf.Module):
    """Merges small batches in the SentencePiece kernel, and large ones with `ParallelMerger`.

    Unless `dropout` is None, the kernel merges all batches, and skips merges at that rate.
    """

    def __init__(
        self,
        model: BPE,
        tokens: Sequence[str],
        ids: Mapping[str, int],
        dropout: float | None = None,
    ) -> None:
        super().__init__()
        self._dropout = dropout
        self._units = units = build_units(model, tokens)
        unit_strings, texts = units.unit_strings, units.texts
        unit_ids = {string: i for i, string in enumerate(unit_strings) if len(string) == 1}
        byte_ids = compute_fallback_ids(ids, model.unknown_id, model.byte_fallback)
        if model.byte_level:
            byte_ids = list(map(unit_ids.get, byte_alphabet.ALPHABET, byte_ids))
        self._filter = UnitFilter(byte_ids) if any(byte_ids[b] < 0 for b in UTF8_BYTES) else None

        trees = compute_merge_trees(model, unit_strings)
        products = trees.products.tolist()
        single_token_ids = (
            range(len(tokens)) if model.ignore_merges else [*unit_ids.values(), *products]
        )
        if dropout is not None:
            single_token_ids = []
        single_token_ids = [i for i in single_token_ids if texts[i] and i not in units.partial_ids]
        self._single_token_words = tf.constant(
            [texts[token_id] for token_id in single_token_ids], tf.string
        )
        self._single_token_ids = tf.constant(single_token_ids, tf.int32)

        # Only in a character-level model can an unknown character have several bytes to join.
        joins_unknown = not model.byte_fallback and (model.fuse_unknown or not model.byte_level)
        token_ids = units.token_ids + products
        self._symbols = SymbolTable(
            byte_ids,
            token_ids,
            [len(texts[token_id]) for token_id in token_ids],
            unknown_id=model.unknown_id if joins_unknown else None,
            fuse=model.fuse_unknown,
        )

        first_product = FIRST_TOKEN + len(units.token_ids)
        symbols = np.zeros(len(tokens), np.int64)
        symbols[list(unit_ids.values())] = [units.symbols.get(unit, 0) for unit in unit_ids]
        symbols[products] = np.arange(len(products)) + first_product
        lefts, rights = symbols[trees.lefts], symbols[trees.rights]
        self._parallel_merger = ParallelMerger(lefts, rights, trees.ranks, first_product)
        self._kernel_merger = KernelMerger(
            units.symbols, [unit_strings[i] for i in products], trees.ranks, first_product
        )

    def get_single_token_words(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self._single_token_words, self._single_token_ids

    def __call__(self, words: tf.Tensor, with_spans: bool) -> Pieces:
        """Encodes words: [" teas"] -> the ids of " te" and "as" """
        units = self._units(words)
        if self._filter:
            units = self._filter(units)
        if self._dropout is not None:
            symbols = self._kernel_merger.sample(units, self._dropout)
            return self._symbols.convert_to_pieces(symbols, with_spans)
        merge = self._kernel_merger.build_encode_function()
        symbols = run_branch(
            tf.size(units) > _PARALLEL_THRESHOLD,
            lambda: self._merge_in_parallel(merge, units),
            lambda: merge(units),
        )
        return self._symbols.convert_to_pieces(symbols, with_spans)

    def _merge_in_parallel(self, merge: MergeFunction, units: tf.Tensor) -> tf.Tensor:
        """Merges in parallel, then merges the few unfinished words in the kernel."""
        merged, pending = self._parallel_merger(units)
        unfinished, _ = tf.unique(tf.searchsorted(find_word_splits(merged), pending) - 1)
        units, _ = take_rows(units, find_word_splits(units), unfinished)
        remerged = self._kernel_merger.merge_in_windows(merge, tf.concat([units, [WORD_END]], 0))
        return replace_words(merged, unfinished, remerged)
