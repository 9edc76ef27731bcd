"""Replaces characters, and short character sequences, by table lookup."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.core import re2
from keras_tok.ops.core.arrays import count_thresholds_reached, find_indices, put, select, take
from keras_tok.ops.core.character_map import UNCHANGED, CharacterMap
from keras_tok.ops.core.reserved_bytes import PLACEHOLDER, SEPARATOR
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.ops.core.text import MULTIBYTE_LEAD_THRESHOLDS, Text
from keras_tok.ops.core.translation import MAX_REPLACEMENT_BYTES, Translation
from keras_tok.ops.core.word_search import WordSearch, select_leftmost_spans
from keras_tok.ops.normalizers.fast_path import FastPathStep


@dataclasses.dataclass(frozen=True)
class SubstitutionRules:
    """Replacement rules. The leftmost longest match applies, as in SentencePiece's normalizer."""

    character_rules: CharacterMap
    # Each key has at least two characters.
    sequence_rules: Mapping[str, str] = dataclasses.field(default_factory=dict)
    protected: Sequence[str] = ()  # No rule starts inside one of these words.
    output_map: CharacterMap | None = None  # Applied to the whole output.

    def compose(self, table: CharacterMap) -> "SubstitutionRules":
        return dataclasses.replace(
            self, output_map=self.output_map.compose(table) if self.output_map else table
        )

    def encode_replacement(self, replacement: str) -> bytes:
        """Applies `output_map` to the output of a rule, and encodes it as UTF-8."""
        return replacement.translate(self.output_map or {}).encode(errors="surrogateescape")


class Edits(NamedTuple):
    starts: tf.Tensor
    ends: tf.Tensor
    replacements: tf.Tensor

    def take(self, indices: tf.Tensor) -> "Edits":
        return Edits(*(take(field, indices) for field in self))


def build_substitution_step(rules: SubstitutionRules) -> Callable[[Text], Text]:
    """Returns a step that applies `rules`."""
    character_rules = rules.character_rules
    table = character_rules.compose(rules.output_map) if rules.output_map else character_rules
    translate = Translation(table)
    oversized_points = table.find_long_replacements(MAX_REPLACEMENT_BYTES)
    protected_points = [
        point
        for point in map(ord, "".join(rules.protected))
        if character_rules.indices[point] != UNCHANGED
    ]
    if not (oversized_points or protected_points or rules.sequence_rules):
        return translate
    return _Substitution(rules, translate, oversized_points, protected_points)


class _Substitution(FastPathStep):
    """Applies most rules with one `Translation`, and the rest only if one of them may match."""

    def __init__(
        self,
        rules: SubstitutionRules,
        translate: Translation,
        oversized_points: Sequence[int],
        protected_points: Sequence[int],
    ) -> None:
        super().__init__()
        self._translate, character_rules = translate, rules.character_rules
        first_points, second_points = (
            {ord(sequence[i]) for sequence in rules.sequence_rules} for i in (0, 1)
        )
        single_pattern = re2.format_character_set([*oversized_points, *protected_points])
        pair_pattern = "".join(map(re2.format_character_set, (first_points, second_points)))
        self.slow_path_pattern = f"{single_pattern}|{pair_pattern}"

        # If several matchers match at the same index, the first has priority.
        self._matchers: list[Callable[[Text], Edits]] = []
        self._has_protected = bool(rules.protected)
        if rules.protected:
            # A word that `character_rules` does not change needs no edit. Its match only blocks the
            # other rules.
            protected_rules = {
                word: rules.encode_replacement(word)
                if word.translate(character_rules) != word
                else SEPARATOR
                for word in rules.protected
            }
            self._matchers.append(_WordMatcher(protected_rules))
        if rules.sequence_rules:
            self._matchers.append(_SequenceMatcher(rules, second_points))
        if oversized_points:
            oversized_rules = {
                chr(point): rules.encode_replacement(character_rules[point])
                for point in oversized_points
            }
            self._matchers.append(_WordMatcher(oversized_rules))

    def run_fast_path(self, text: Text) -> Text:
        return self._translate(text)

    def run_slow_path(self, text: Text) -> Text:
        """Applies all rules: "ﬁe\\u0301" -> "fié", with rules for "ﬁ" and "e\\u0301"."""
        matches = [matcher(text) for matcher in self._matchers]
        edits = Edits(*(tf.concat(fields, 0) for fields in zip(*matches, strict=True)))
        order = tf.argsort(edits.starts, stable=True)
        selected_indices = take(
            order, select_leftmost_spans(take(edits.starts, order), take(edits.ends, order))
        )
        selected_indices = select(
            selected_indices, tf.not_equal(take(edits.replacements, selected_indices), SEPARATOR)
        )
        starts, ends, replacements = edits.take(selected_indices)
        # The replacements are inserted last, so that they are not translated.
        translated = self._translate(text.edit(starts, ends, PLACEHOLDER))
        placeholder_indices = find_indices(tf.equal(translated.bytes, ord(PLACEHOLDER)))
        result = translated.edit(placeholder_indices, placeholder_indices + 1, replacements)
        if text.alignments is None or not self._has_protected:
            return result
        # A token's end offset is read from its last byte, so align the last byte of each protected
        # word to the end of its match.
        last_bytes = placeholder_indices + tf.cumsum(tf.strings.length(replacements) - 1)
        protected_indices = find_indices(selected_indices < tf.size(matches[0].starts))
        word_ends = text.get_alignments(take(ends, protected_indices) - 1)
        return Text(
            result.string, put(result.alignments, take(last_bytes, protected_indices), word_ends)
        )


class _WordMatcher(tf.Module):
    """Finds the edits for a small set of words."""

    def __init__(self, rules: Mapping[str, bytes]) -> None:
        super().__init__()
        self._search = WordSearch(rules)
        self._replacements = build_lookup_table(list(rules), list(rules.values()), "")

    def __call__(self, text: Text) -> Edits:
        starts, ends = self._search(text)
        return Edits(starts, ends, self._replacements.lookup(text.get_substrings(starts, ends)))


class _SequenceMatcher(tf.Module):
    """Finds the edits for a large set of short sequences by their second, rare, characters."""

    def __init__(self, rules: SubstitutionRules, second_points: Iterable[int]) -> None:
        super().__init__()
        sequence_rules = rules.sequence_rules
        self._second_pattern = re2.format_character_set(second_points)
        self._max_length = max(map(len, sequence_rules))
        replacement_indices = {
            replacement: index
            for index, replacement in enumerate(dict.fromkeys(sequence_rules.values()))
        }
        self._replacement_indices = build_lookup_table(
            list(sequence_rules), list(map(replacement_indices.get, sequence_rules.values()))
        )
        self._replacements = tf.constant(list(map(rules.encode_replacement, replacement_indices)))

    def __call__(self, text: Text) -> Edits:
        """Returns all matches. Among those with the same start, longer matches come first."""
        second_starts, _ = text.find(self._second_pattern)
        previous_bytes = take(text.bytes, second_starts[:, None] - [1, 2, 3])
        is_continuation = tf.cast(
            tf.equal(tf.bitwise.bitwise_and(previous_bytes, 0xC0), 0x80), tf.int32
        )
        starts = second_starts - 1 - tf.reduce_sum(tf.math.cumprod(is_continuation, 1), 1)
        ends = [second_starts]
        for _ in range(self._max_length - 1):
            lead_bytes = take(text.bytes, tf.minimum(ends[0], tf.size(text.bytes) - 1))
            ends.insert(
                0, ends[0] + 1 + count_thresholds_reached(lead_bytes, MULTIBYTE_LEAD_THRESHOLDS)
            )
        all_ends = tf.concat(ends[:-1], 0)
        all_starts = tf.tile(starts, [self._max_length - 1])
        indices = self._replacement_indices.lookup(text.get_substrings(all_starts, all_ends))
        matches = Edits(all_starts, all_ends, indices).take(find_indices(indices >= 0))
        return matches._replace(replacements=take(self._replacements, matches.replacements))
