"""Early truncation: tokenizes only the prefix of a long text that can affect the output."""

import functools
import re
from collections.abc import Callable

import tensorflow as tf

from keras_tok.ops.core.arrays import compute_row_lengths
from keras_tok.ops.core.control_flow import run_branch
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.pre_tokenizers.known_patterns import get_known_pattern_name
from keras_tok.ops.regex.character_sets import ANY, CharacterSet, get_named_set
from keras_tok.ops.regex.parser import escape_regex, parse_regex
from keras_tok.ops.regex.tree import Lookaround, walk_tree
from keras_tok.spec import SPACE_SYMBOL, PieceLookup, TokenizerSpec
from keras_tok.spec.normalizers import Precompiled, Replace
from keras_tok.spec.pre_tokenizers import WHITESPACE_SPLIT, SplitAtClass, SplitBeforeSpaces

_BYTES_PER_TOKEN = 8  # A conservative estimate. If it is too low, the row is re-encoded in full.
# Text is truncated between a letter and a space. Every normalizer maps these letters to letters.
_LETTER = "[0-9A-Za-zÀ-ÖØ-öø-ɏα-ωЀ-ҁ\u05d0-\u05ea\u0621-\u064aऄ-हก-ะぁ-ゖ一-龥가-힣]"
_SPACE_AFTER_TEXT = re.compile(r"[^\s▁][\s▁]")


def encode_prefixes(
    encode: Callable[[tf.Tensor], Encoding], rows: tf.Tensor, limit: int, compare_halves: bool
) -> Encoding:
    """Returns `encode(rows)`, except that a row's tokens after the first `limit` may be missing.

    With `compare_halves`, the two halves of `rows` form pairs, and the result preserves which text
    of each pair has more tokens.
    """
    prefix_bytes = _BYTES_PER_TOKEN * limit + 64
    lengths = tf.strings.length(rows)

    def truncate_rows() -> tf.Tensor:
        prefixes = tf.strings.substr(rows, 0, prefix_bytes)
        prefixes = tf.strings.regex_replace(
            prefixes, rf"^(\C*{_LETTER}) \C*$", r"\1", replace_global=False
        )
        return tf.where(
            (lengths > prefix_bytes) & (tf.strings.length(prefixes) < prefix_bytes), prefixes, rows
        )

    prefixes = run_branch(tf.reduce_any(lengths > prefix_bytes), truncate_rows, lambda: rows)
    encoding = encode(prefixes)
    needs_full_row = compute_row_lengths(encoding.row_splits) < limit
    if compare_halves:
        needs_full_row |= ~tf.roll(needs_full_row, tf.size(rows) // 2, 0)
    must_reencode = needs_full_row & (tf.strings.length(prefixes) < lengths)
    return run_branch(
        tf.reduce_any(must_reencode),
        lambda: encode(tf.where(must_reencode, rows, prefixes)),
        lambda: encoding,
    )


def supports_early_truncation(spec: TokenizerSpec) -> bool:
    """Returns whether the text after a letter and a space never changes the preceding tokens."""
    atomic_strings = [token.content for token in spec.vocabulary.added]
    for normalizer in spec.normalizers:
        if isinstance(normalizer, Precompiled):
            atomic_strings += normalizer.protected
        if isinstance(normalizer, Replace) and _may_join_words(normalizer):
            return False
    steps = spec.pre_tokenizers
    if not all(
        get_known_pattern_name(s) or isinstance(s, SplitAtClass | SplitBeforeSpaces) for s in steps
    ):
        return False
    if not spec.whitespace.escape_whitespace:
        splits_at_spaces = WHITESPACE_SPLIT in steps or any(map(get_known_pattern_name, steps))
    elif SplitBeforeSpaces() in steps:
        splits_at_spaces = True
    else:
        model = spec.model
        atomic_strings += spec.vocabulary.tokens
        if isinstance(model, PieceLookup):
            atomic_strings += model.pieces + model.target_pieces
        splits_at_spaces = SPACE_SYMBOL in spec.vocabulary.ids and not model.ignore_merges
    return splits_at_spaces and not any(map(_SPACE_AFTER_TEXT.search, atomic_strings))


def _may_join_words(replace: Replace) -> bool:
    """Returns whether a Replace normalizer might change a letter or delete the following space."""
    pattern = replace.pattern if replace.is_regex else escape_regex(replace.pattern)
    nodes = list(walk_tree(parse_regex(pattern)))
    character_sets = [node for node in nodes if isinstance(node, CharacterSet)]
    matched = functools.reduce(CharacterSet.__or__, character_sets, CharacterSet())
    letters = get_named_set("alnum") or ANY
    has_letters, has_spaces = (
        bool((matched & candidates).edges)
        for candidates in (letters, CharacterSet.from_characters(" "))
    )
    removes_space = has_spaces and not replace.content.startswith((" ", SPACE_SYMBOL))
    return has_letters or removes_space or any(isinstance(node, Lookaround) for node in nodes)
