"""A complete tokenizer: its vocabulary, and its stages in processing order."""

import dataclasses
from typing import Any

from keras_tok.spec.decoders import (
    ByteFallback,
    ByteLevelDecoder,
    Decoder,
    DropPrefixSpace,
    Fuse,
    WordPieceDecoder,
)
from keras_tok.spec.models import BPE, Model, PieceLookup, Unigram, WordPiece
from keras_tok.spec.normalizers import (
    SPACE_SYMBOL,
    BertNormalizer,
    Lowercase,
    Normalizer,
    Prepend,
    Replace,
)
from keras_tok.spec.pre_tokenizers import ByteLevel, Metaspace, PreTokenizer, WhitespaceOptions
from keras_tok.spec.settings import Settings
from keras_tok.spec.template import (
    BERT_TEMPLATE,
    EMPTY_TEMPLATE,
    ROBERTA_TEMPLATE,
    SequenceTemplate,
)
from keras_tok.spec.vocabulary import Vocabulary

OFFSET_STYLES = ("exact", "trimmed", "trimmed_after_prefix", "abutting")


@dataclasses.dataclass(frozen=True)
class TokenizerSpec:
    vocabulary: Vocabulary
    model: Model
    normalizers: tuple[Normalizer, ...] = ()
    whitespace: WhitespaceOptions = dataclasses.field(default_factory=WhitespaceOptions)
    pre_tokenizers: tuple[PreTokenizer, ...] = ()
    # "exact" offsets cover a token's source characters. "trimmed" offsets exclude its spaces, and
    # "trimmed_after_prefix" offsets exclude all but a prefix space. "abutting" offsets end where
    # the next token starts, as in sentencepiece.
    offset_style: str = "exact"
    file_template: SequenceTemplate | None = None
    file_decoders: tuple[Decoder, ...] | None = None
    settings: Settings = dataclasses.field(default_factory=Settings)

    @property
    def template(self) -> SequenceTemplate:
        """The template from the model's files, or the default for its special tokens."""
        if self.file_template:
            return self.file_template
        start, end = (
            self.vocabulary.get_special_token("start"),
            self.vocabulary.get_special_token("end"),
        )
        if start == end:
            return SequenceTemplate.parse(*EMPTY_TEMPLATE, self.vocabulary)
        is_roberta_style = start == "<s>" and self.byte_level
        return SequenceTemplate.parse(
            *(ROBERTA_TEMPLATE if is_roberta_style else BERT_TEMPLATE), self.vocabulary
        )

    @property
    def decoders(self) -> tuple[Decoder, ...]:
        """The decoders from the model's files, or by default those that invert the other stages."""
        if self.file_decoders is not None:
            return self.file_decoders
        prefix = [DropPrefixSpace()] if self.adds_prefix_space else []
        if self.byte_level:
            return (ByteLevelDecoder(), *prefix)
        if self.whitespace.escape_whitespace:
            fallback = [ByteFallback()] if self.model.byte_fallback else []
            return (Replace(SPACE_SYMBOL, " "), *fallback, Fuse(), *prefix)
        if isinstance(self.model, WordPiece):
            return (WordPieceDecoder(self.model.suffix_indicator),)
        return ()

    @property
    def stop_token_ids(self) -> list[int]:
        """The configured stop ids that have a token. A config may list unused embedding rows."""
        tokens = self.vocabulary.tokens
        return [i for i in self.settings.stop_token_ids if 0 <= i < len(tokens) and tokens[i]]

    @property
    def byte_level(self) -> bool:
        """Whether the model itself operates on bytes."""
        return isinstance(self.model, BPE) and self.model.byte_level

    @property
    def reads_bytes(self) -> bool:
        """Whether tokens are encoded in the byte-level alphabet."""
        return self.byte_level or any(isinstance(step, ByteLevel) for step in self.pre_tokenizers)

    @property
    def keeps_spaces(self) -> bool:
        """Whether tokens encode spaces. If not, spaces only separate words."""
        has_metaspace = any(isinstance(step, Metaspace) for step in self.pre_tokenizers)
        return self.reads_bytes or self.whitespace.escape_whitespace or has_metaspace

    @property
    def lowers_case(self) -> bool:
        return any(
            isinstance(step, Lowercase) or (isinstance(step, BertNormalizer) and step.lowercase)
            for step in self.normalizers
        )

    @property
    def adds_prefix_space(self) -> bool:
        steps = (*self.normalizers, *self.pre_tokenizers)
        return self.whitespace.prefix_text or any(step != _disable_prefix(step) for step in steps)

    def with_prefix_space(self, enabled: bool) -> "TokenizerSpec":
        """Enables or disables the text's prefix space, but not those after added tokens."""
        if enabled == self.adds_prefix_space:
            return self
        if not self.keeps_spaces:
            raise ValueError(
                f"Received `add_prefix_space={enabled}`, but this tokenizer keeps no spaces in its "
                "tokens. Omit the argument."
            )
        keeps_prefix_offset = enabled and self.offset_style == "trimmed"
        return dataclasses.replace(
            self,
            normalizers=tuple(map(_disable_prefix, self.normalizers)),
            whitespace=dataclasses.replace(self.whitespace, prefix_text=enabled),
            pre_tokenizers=tuple(map(_disable_prefix, self.pre_tokenizers)),
            offset_style="trimmed_after_prefix" if keeps_prefix_offset else self.offset_style,
        )

    def with_sampling_alpha(self, alpha: float) -> "TokenizerSpec":
        """Returns a spec whose model samples in training. It must be a model that can."""
        assert isinstance(self.model, BPE | Unigram | PieceLookup)
        return dataclasses.replace(
            self, model=dataclasses.replace(self.model, sampling_alpha=alpha)
        )

    def build_target_spec(self) -> "TokenizerSpec | None":
        """Returns the spec for target text if a separate model segments it, otherwise None."""
        model = self.model
        if not (isinstance(model, PieceLookup) and model.target_pieces):
            return None
        target_model = dataclasses.replace(
            model,
            pieces=model.target_pieces,
            piece_scores=model.target_scores,
            target_pieces=(),
            target_scores=(),
        )
        return dataclasses.replace(self, model=target_model)

    def find_language_token(self, code: str | None) -> str | None:
        """Returns the special token for a language code: "fra_Latn" -> itself, "fr" -> "__fr__" """
        candidates = (code, f"__{code}__")
        return next((token for token in candidates if token in self.vocabulary.special_ids), None)

    def list_model_tokens(self, with_special: bool = False) -> list[str]:
        """Returns the tokens that the model can produce, indexed by id, with "" for all others."""
        tokens = self._list_reachable_tokens(with_special)
        unscored_ids = (
            token_id for token_id, score in enumerate(self.model.scores) if score is None
        )
        for token_id in (*unscored_ids, *self.model.user_defined_ids):
            tokens[token_id] = ""
        return tokens

    def get_user_defined_tokens(self) -> dict[int, str]:
        """Returns the tokens that are matched before merging, keyed by id."""
        tokens = (
            self._list_reachable_tokens(with_special=False) if self.model.user_defined_ids else []
        )
        return {i: tokens[i] for i in self.model.user_defined_ids if tokens[i]}

    def list_user_defined_pieces(self) -> list[str]:
        """Returns the user-defined pieces of a SentencePiece model, which are never split."""
        scores = self.model.scores if isinstance(self.model, Unigram) else ()
        # Learned pieces have negative scores.
        ids = [
            *self.model.user_defined_ids,
            *(i for i, score in enumerate(scores) if score and score > 0),
        ]
        return [self.vocabulary.tokens[token_id] for token_id in ids]

    def _list_reachable_tokens(self, with_special: bool) -> list[str]:
        """Returns the model's tokens indexed by id, with "" for those that no text may produce."""
        tokens = list(self.vocabulary.tokens[: self.model.token_count])
        if len(self.vocabulary.ids) < len(self.vocabulary.tokens):
            ids = self.vocabulary.ids
            tokens = [token if ids.get(token) == i else "" for i, token in enumerate(tokens)]
        for special_id in () if with_special else self.vocabulary.special_ids.values():
            if special_id < len(tokens):
                tokens[special_id] = ""
        return tokens


def _disable_prefix(step: Any) -> Any:
    match step:
        case Prepend():
            return dataclasses.replace(step, to_rows=False)
        case Metaspace():
            return dataclasses.replace(step, prepend_scheme="never")
        case ByteLevel():
            return dataclasses.replace(step, add_prefix_space=False)
    return step
