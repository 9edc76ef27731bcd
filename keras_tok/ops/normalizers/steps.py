"""Converts the normalizers of a spec to steps from `Text` to `Text`."""

import functools
from collections.abc import Callable, Iterable, Iterator

import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.character_map import CharacterMap
from keras_tok.ops.core.re2 import format_character_set
from keras_tok.ops.core.text import Text
from keras_tok.ops.normalizers import whitespace
from keras_tok.ops.normalizers.fast_path import FastPathStep
from keras_tok.ops.normalizers.normal_forms import NormalForm
from keras_tok.ops.normalizers.precompiled import parse_precompiled_rules, removes_space_symbol
from keras_tok.ops.normalizers.replace import build_replace_step
from keras_tok.ops.normalizers.substitution import SubstitutionRules, build_substitution_step
from keras_tok.spec import SPACE_SYMBOL, TokenizerSpec
from keras_tok.spec.normalizers import (
    BertNormalizer,
    Lowercase,
    Nmt,
    Normalizer,
    Precompiled,
    Prepend,
    Replace,
    Strip,
    StripAccents,
    UnicodeNormalization,
)

type Step = Callable[[Text], Text] | SubstitutionRules | CharacterMap

_NMT_DROPPED = [*range(0x01, 0x09), 0x0B, *range(0x0E, 0x20), 0x7F, 0x8F, 0x9F]
_NMT_SPACES = "\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029▁\ufeff\ufffd"


class StepSequence(tf.Module):
    """Runs steps in order. Consecutive character maps are fused into one pass."""

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__()
        fused_steps: list[Callable[[Text], Text] | SubstitutionRules] = []
        for step in steps:
            if not isinstance(step, CharacterMap):
                fused_steps.append(step)
            elif fused_steps and isinstance(fused_steps[-1], SubstitutionRules):
                fused_steps[-1] = fused_steps[-1].compose(step)
            else:
                fused_steps.append(SubstitutionRules(step))
        self._steps = [
            build_substitution_step(step) if isinstance(step, SubstitutionRules) else step
            for step in fused_steps
        ]

    def __call__(self, text: Text) -> Text:
        for step in self._steps:
            text = step(text)
        return text


def build_normalizer_steps(normalizers: Iterable[Normalizer]) -> Iterator[Step]:
    for normalizer in normalizers:
        match normalizer:
            case UnicodeNormalization(form):
                yield NormalForm(form)
            case Lowercase():
                yield CharacterMap.from_mapping(unicode.get_mapping("lowercase"))
            case StripAccents():
                yield CharacterMap.from_classes(accent="")
            case Nmt():
                space_rules = dict.fromkeys(map(ord, _NMT_SPACES), " ")
                yield CharacterMap.from_mapping(dict.fromkeys(_NMT_DROPPED, "") | space_rules)
            case BertNormalizer():
                yield from _build_bert_steps(normalizer)
            case Precompiled(charsmap, protected):
                character_rules, sequence_rules = parse_precompiled_rules(charsmap)
                yield SubstitutionRules(
                    CharacterMap.from_mapping(character_rules), sequence_rules, protected
                )
            case Replace():
                yield build_replace_step(normalizer)
            case Prepend(prefix, to_rows):
                yield functools.partial(whitespace.prepend_prefix, prefix=prefix, to_rows=to_rows)
            case Strip(left, right):
                if left:
                    yield whitespace.strip_start
                if right:
                    yield whitespace.strip_end


def build_whitespace_steps(
    spec: TokenizerSpec, character_remap: CharacterMap | None
) -> Iterator[Step]:
    """Yields the steps that precede the prefix space. After them, a space is never encoded as ▁.

    `character_remap` changes neither " " nor ▁. It is applied as early as possible, so that it can
    share a pass with the normalizers.
    """
    collapse_mode = spec.whitespace.collapse_whitespace
    has_space_symbol = spec.whitespace.escape_whitespace and not removes_space_symbol(
        spec.normalizers
    )
    if collapse_mode == "whitespace":
        yield CharacterMap.from_classes(whitespace=" ")
    if character_remap:
        yield character_remap
    if collapse_mode:
        yield whitespace.collapse_spaces
    if collapse_mode == "whitespace":
        yield whitespace.align_spaces_to_words
        if has_space_symbol:  # A word that starts with ▁ needs no other space.
            yield build_replace_step(Replace(" " + SPACE_SYMBOL, SPACE_SYMBOL))
    elif collapse_mode and has_space_symbol:
        yield whitespace.strip_trailing_space_symbols
    if has_space_symbol:
        yield CharacterMap.from_mapping({ord(SPACE_SYMBOL): " "})


@functools.cache
def _build_bert_steps(stage: BertNormalizer) -> list[Step]:
    initial_maps = (
        [CharacterMap.from_classes(whitespace=" ", control="")] if stage.clean_text else []
    )
    if stage.handle_chinese_chars:
        initial_maps.append(CharacterMap.surround_with_spaces(unicode.get_class_members("cjk")))
    lowercase_maps = (
        [CharacterMap.from_mapping(unicode.get_mapping("lowercase"))] if stage.lowercase else []
    )
    if not stage.strip_accents:
        return [*initial_maps, *lowercase_maps]

    # Cleaning, NFD and mark removal form one map. Only the reordering of the rare marks that are
    # retained requires the full NFD step.
    decompositions = unicode.get_decompositions(compatibility=False)
    marks = unicode.get_mapping("combining_class").keys()
    retained_marks = set(map(chr, marks - set(unicode.get_class_members("nonspacing").tolist())))
    slow_path_points = [
        point for point, parts in decompositions.items() if not retained_marks.isdisjoint(parts)
    ]
    maps = [
        *initial_maps,
        CharacterMap.from_mapping(decompositions),
        CharacterMap.from_classes(nonspacing=""),
        *lowercase_maps,
    ]
    clean_maps = initial_maps[:1] if stage.clean_text else []
    return [
        _GuardedSteps(
            format_character_set([*map(ord, retained_marks), *slow_path_points]),
            [*clean_maps, NormalForm("NFD")],
        ),
        functools.reduce(CharacterMap.compose, maps),
    ]


class _GuardedSteps(FastPathStep):
    """Steps that are skipped for text that does not match `slow_path_pattern`."""

    def __init__(self, slow_path_pattern: str, steps: Iterable[Step]) -> None:
        super().__init__()
        self.slow_path_pattern, self._steps = slow_path_pattern, StepSequence(steps)

    def run_slow_path(self, text: Text) -> Text:
        return self._steps(text)
