"""The stages before pre-tokenization: added tokens, normalizers and whitespace handling."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from keras_tok.ops.core.character_map import CharacterMap
from keras_tok.ops.core.text import MAX_MARKERS, Text
from keras_tok.ops.normalizers import whitespace
from keras_tok.ops.normalizers.steps import (
    StepSequence,
    build_normalizer_steps,
    build_whitespace_steps,
)
from keras_tok.ops.pre_tokenizers.added_tokens import (
    AddedTokenMatcher,
    SpecialTokens,
    encode_token_marker,
)
from keras_tok.spec import AddedToken, TokenizerSpec
from keras_tok.spec.pre_tokenizers import Metaspace


class NormalizationPipeline(tf.Module):
    """Normalizes text, and replaces each added token with a marker.

    `user_defined_tokens` maps ids to the tokens that the model must not merge. `character_remap`
    converts characters to the model's alphabet. `final_map` is applied after the whitespace steps.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        user_defined_tokens: Mapping[int, str] | None = None,
        character_remap: CharacterMap | None = None,
        final_map: CharacterMap | None = None,
    ) -> None:
        super().__init__()
        vocabulary, user_defined_tokens = spec.vocabulary, user_defined_tokens or {}
        self._whitespace_options, self._keeps_spaces = spec.whitespace, spec.keeps_spaces
        self.needs_alignments = spec.whitespace.needs_first_character or any(
            isinstance(step, Metaspace) and step.prepend_scheme == "first"
            for step in spec.pre_tokenizers
        )
        normalizer_steps = list(build_normalizer_steps(spec.normalizers))
        whitespace_steps = list(build_whitespace_steps(spec, character_remap))
        whitespace_steps += [final_map] if final_map else []
        if not any(token.normalized for token in vocabulary.added):
            # No added token is matched between the two stages, so they can share a pass.
            normalizer_steps, whitespace_steps = normalizer_steps + whitespace_steps, []
        self._normalize = StepSequence(normalizer_steps)
        self._normalize_whitespace = StepSequence(whitespace_steps)

        pieces = (
            AddedToken(token, special=False, is_piece=True)
            for token in user_defined_tokens.values()
        )
        added_tokens = [*vocabulary.added, *pieces]
        if len(added_tokens) > MAX_MARKERS:
            raise ValueError(
                f"Received {len(added_tokens)} added tokens, but the maximum is {MAX_MARKERS}."
            )
        markers = (encode_token_marker(token, index) for index, token in enumerate(added_tokens))
        ids = [*(vocabulary.ids[token.entry] for token in vocabulary.added), *user_defined_tokens]
        self._markers, self._marker_ids = tuple(markers), tuple(ids)
        self._match_raw, self._match_normalized, self._match_pieces = (
            AddedTokenMatcher(
                added_tokens, self._build_token_indices(added_tokens, stage), spec.offset_style
            )
            for stage in ("raw", "normalized", "piece")
        )

    @property
    def marker_ids(self) -> dict[bytes, int]:
        """The token id of each marker."""
        return dict(zip(self._markers, self._marker_ids, strict=True))

    def __call__(
        self, text: Text, match_special: SpecialTokens, rows_are_words: bool = False
    ) -> Text:
        text = self._match_raw(text, match_special)
        text = self._normalize(text)
        text = self._match_normalized(text, match_special)
        text = self._normalize_whitespace(text)
        options = self._whitespace_options
        to_rows = options.prefix_text or (rows_are_words and self._keeps_spaces)
        if to_rows or options.prefix_parts:
            text = whitespace.prepend_prefix(
                text,
                " ",
                to_rows=to_rows,
                after_tokens=options.prefix_parts,
                always=options.prefix_always,
                needs_first_character=options.needs_first_character and not rows_are_words,
            )
        return self._match_pieces(text, match_special)

    def _build_token_indices(
        self, added_tokens: Sequence[AddedToken], stage: str
    ) -> dict[str, int]:
        """Maps the search string of each token that is matched in `stage` to the token's index."""
        indices = [
            index for index, token in enumerate(added_tokens) if _get_match_stage(token) == stage
        ]
        search_strings = [added_tokens[index].content for index in indices]
        if indices and stage == "normalized":
            rows = self._normalize(Text.join(tf.constant(search_strings))).split_rows()
            search_strings = [row.decode() for row in rows.numpy()]
        return {string: i for string, i in zip(search_strings, indices, strict=True) if string}


def _get_match_stage(token: AddedToken) -> str:
    return "piece" if token.is_piece else "normalized" if token.normalized else "raw"
