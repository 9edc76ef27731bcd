"""Selects the pre-tokenizer for a spec, and combines it with the normalization stages."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from keras_tok.ops.core.character_map import CharacterMap
from keras_tok.ops.core.text import Text
from keras_tok.ops.pre_tokenizers.added_tokens import SpecialTokens
from keras_tok.ops.pre_tokenizers.fast_paths import FragmentPreTokenizer, WhitespacePreTokenizer
from keras_tok.ops.pre_tokenizers.normalization import NormalizationPipeline
from keras_tok.ops.pre_tokenizers.sequence import PreTokenizerSequence
from keras_tok.ops.pre_tokenizers.words import Words
from keras_tok.spec import BPE, TokenizerSpec
from keras_tok.spec.normalizers import (
    BertNormalizer,
    Lowercase,
    StripAccents,
    UnicodeNormalization,
)
from keras_tok.spec.pre_tokenizers import (
    WHITESPACE_SPLIT,
    SplitAtClass,
    SplitBeforeSpaces,
)

_CJK_PRESERVING_NORMALIZERS = (
    Lowercase(),
    StripAccents(),
    *map(UnicodeNormalization, ("NFC", "NFD")),
)


def splits_into_fragments(spec: TokenizerSpec) -> bool:
    """Returns whether text may be split wherever no token spans, rather than only at spaces."""
    model = spec.model
    # Without an unknown token a character is dropped, and its neighbours may then merge.
    drops_characters = model.unknown_id is None and not model.byte_fallback
    splits_only_at_spaces = set(spec.pre_tokenizers) <= {SplitBeforeSpaces()}
    return (
        spec.whitespace.escape_whitespace
        and splits_only_at_spaces
        and not (model.ignore_merges or drops_characters)
    )


class PreTokenizationPipeline:
    """Converts text to the words that the model encodes.

    `tokens` are the model's tokens. The other arguments are those of `NormalizationPipeline`.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        tokens: Sequence[str] = (),
        user_defined_tokens: Mapping[int, str] | None = None,
        character_remap: CharacterMap | None = None,
    ) -> None:
        spec = move_cjk_split_to_pre_tokenizer(spec)
        pre_tokenizers, final_map = spec.pre_tokenizers, None
        self.split: Callable[[Text], tuple[Text, Words]]
        if splits_into_fragments(spec):
            self.split = FragmentPreTokenizer(
                tokens,
                split_before_spaces=bool(pre_tokenizers),
                byte_fallback=isinstance(spec.model, BPE) and spec.model.byte_fallback,
            )
        elif WhitespacePreTokenizer.supports(pre_tokenizers) and not (
            user_defined_tokens or spec.keeps_spaces
        ):
            self.split = WhitespacePreTokenizer()
            final_map = WhitespacePreTokenizer.build_spacing_map(pre_tokenizers)
        else:
            self.split = PreTokenizerSequence(pre_tokenizers)
        self.normalizer = NormalizationPipeline(
            spec, user_defined_tokens, character_remap, final_map
        )

    def __call__(self, text: Text, match_special: SpecialTokens) -> tuple[Text, Words]:
        """Returns the normalized text and its words."""
        return self.split(self.normalizer(text, match_special))


def move_cjk_split_to_pre_tokenizer(spec: TokenizerSpec) -> TokenizerSpec:
    """Replaces BERT's spaces around CJK characters with a split, which is faster to build."""
    match spec.normalizers, spec.pre_tokenizers:
        case (BertNormalizer(handle_chinese_chars=True) as bert, *later_normalizers), (
            first,
            *_,
        ) if (
            first == WHITESPACE_SPLIT
            and not spec.keeps_spaces
            and set(later_normalizers).issubset(_CJK_PRESERVING_NORMALIZERS)
        ):
            return dataclasses.replace(
                spec,
                normalizers=(
                    dataclasses.replace(bert, handle_chinese_chars=False),
                    *later_normalizers,
                ),
                pre_tokenizers=(SplitAtClass("cjk"), *spec.pre_tokenizers),
            )
    return spec
