"""The base of the preprocessors: their shared options, and the steps from text to features."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from keras_tok.arguments import check_choice, check_integer, check_length, check_names
from keras_tok.layers.base import TextLayer
from keras_tok.layers.options import Option
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Features,
    IntegerOutput,
    Padding,
    SequenceLength,
    Side,
    TextInput,
    TextOutput,
)
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.padding import PaddedBatch, Selection, count_special_tokens, truncate_texts
from keras_tok.preprocessors.common.inputs import unpack_element
from keras_tok.preprocessors.common.options import (
    check_feature_dtype,
    check_feature_names,
    check_tokenizer,
)
from keras_tok.spec import TemplateItem
from keras_tok.tokenizers.base import Tokenizer

SIDES = ("right", "left")
DEFAULT_FEATURES = ("token_ids", "segment_ids", "padding_mask")
OFFSET_FEATURES = ("start_offsets", "end_offsets")
_EXTRA_FEATURES = {"offsets": OFFSET_FEATURES, "word_ids": ("word_ids",), "text_ids": ("text_ids",)}
TEXT_FEATURES = (*DEFAULT_FEATURES, *OFFSET_FEATURES, "word_ids", "text_ids")
NO_EXTRA_FEATURES_ADVICE = "Use `TextPreprocessor` for offsets and word ids."


class Preprocessor(TextLayer):
    """The base of the preprocessors. It adds a model's special tokens, truncates and pads.

    By default the features are `token_ids`, `padding_mask`, those of the task, and `segment_ids`
    unless the model's config.json shows that it has no segment embeddings.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 512, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: "right" or "left". None follows the model's files, or else is "right".
        truncation_side: The side that loses tokens, with the same values.
        extra_features: More features: any of "offsets", "word_ids" and "text_ids".
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    Raises:
        ValueError: If an option is out of range, or the tokenizer lacks a token that it needs.
    """

    tokenizer = Option(check_tokenizer, read_only=True)
    sequence_length = Option(check_length)
    padding = Option(check_choice, choices=("max_length", "longest"))
    pad_to_multiple_of = Option(check_length)
    padding_side = Option(check_choice, choices=SIDES)
    truncation_side = Option(check_choice, choices=SIDES)
    features = Option(check_feature_names)
    extra_features = Option(check_names, choices=tuple(_EXTRA_FEATURES))

    _available_features: ClassVar[tuple[str, ...]] = TEXT_FEATURES
    _task_features: ClassVar[tuple[str, ...]] = ()  # Returned by default.
    _minimum_text_count: ClassVar[int] = 1
    _input_length_name: ClassVar[str] = "sequence_length"
    _chunk_advice: ClassVar[str] = ""  # If set, `chunk` is unsupported for this reason.
    _default_sequence_length: ClassVar[int] = 512

    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        padding: Padding = "max_length",
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        truncation_side: Side | None = None,
        extra_features: Iterable[str] = (),
        features: Iterable[str] | None = None,
        dtype: str | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(dtype=check_feature_dtype(dtype), name=name, trainable=trainable)
        self.tokenizer = tokenizer
        settings = tokenizer._spec.settings
        self.sequence_length = resolve_length(
            tokenizer, sequence_length, self._default_sequence_length
        )
        self.padding, self.pad_to_multiple_of = padding, pad_to_multiple_of
        self.padding_side = settings.padding_side if padding_side is None else padding_side
        self.truncation_side = (
            settings.truncation_side if truncation_side is None else truncation_side
        )
        self.features, self.extra_features = features, extra_features

    @disable_autograph
    def chunk(
        self,
        text: TextInput,
        overlap: int = 0,
        *,
        separators: str | Iterable[str] | None = None,
        reserved_tokens: int = 0,
        special_tokens_in_strings: bool | None = None,
    ) -> dict[str, TextOutput | IntegerOutput]:
        """Returns the `text`, `start` and `end` of chunks that this layer does not truncate.

        It is `Tokenizer.chunk` with the number of tokens that a row has beside its special ones.

        Args:
            text: A string or nested strings.
            overlap: The maximum number of tokens that a chunk repeats from the previous one.
            separators: Literal strings at which a chunk preferably ends, the most preferred first.
            reserved_tokens: The number of positions to leave for other text, such as a prefix or
                the other text of a pair.
            special_tokens_in_strings: Overrides the tokenizer's option for this call.

        Raises:
            TypeError: If the layer takes messages, words or preference triples.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "[CLS]", "[SEP]", "hot", "tea"])
        >>> keras_tok.TextPreprocessor(tok, 4).chunk("hot tea hot")["text"]
        ['hot tea', 'hot']
        """
        if self._chunk_advice:
            raise TypeError(
                f"{type(self).__name__} cannot chunk text, as {self._chunk_advice}. Use "
                "`tokenizer.chunk(text, max_tokens)`."
            )
        token_budget = self._require_token_budget("chunk")
        token_budget -= check_integer(
            "reserved_tokens", reserved_tokens, minimum=0, maximum=token_budget - 1
        )
        # The tokenizer counts the tokens of `add_bos` and `add_eos`, which a row does not have.
        return self.tokenizer.chunk(
            text,
            token_budget + count_special_tokens(self.tokenizer._build_template()),
            overlap,
            separators=separators,
            special_tokens_in_strings=special_tokens_in_strings,
        )

    def _adapt_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_model_call: bool
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return unpack_element(args, kwargs)

    def _require_token_budget(self, method: str) -> int:
        """Returns how many tokens of text fit into a row, for a `method` that needs at least 1."""
        name = self._input_length_name
        length = require_length(method, name, getattr(self, name))
        special_count = count_special_tokens(self._get_input_template())
        reason = f", for `{method}` to fit text beside the special tokens"
        return check_integer(name, length, minimum=special_count + 1, reason=reason) - special_count

    def _get_input_template(self) -> Sequence[TemplateItem]:
        return self._get_template(self._minimum_text_count)

    def _check_options(self) -> None:
        check_names("features", self.features or (), self._available_features)
        for extra in self.extra_features:
            if not set(_EXTRA_FEATURES[extra]) <= set(self._available_features):
                raise TypeError(
                    f"Received extra_features={extra!r}, but {type(self).__name__} has none. "
                    f"{NO_EXTRA_FEATURES_ADVICE}"
                )
        self._compute_token_budget(self._minimum_text_count)
        self._check_length_is_multiple()

    def _check_length_is_multiple(self) -> None:
        multiple = self.pad_to_multiple_of
        if multiple is None or self.padding == "longest":
            return
        for name, length in self._get_options().items():
            if name.endswith("sequence_length") and length and length % multiple:
                raise ValueError(
                    f"Received pad_to_multiple_of={multiple}, but padding='max_length' pads to "
                    f"{name}={length}. Pass padding='longest', or a multiple of {multiple}."
                )

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features that a call returns."""
        names = self.features
        if names is None:
            has_segments = self.tokenizer._spec.settings.has_segments
            names = [name for name in DEFAULT_FEATURES if has_segments or name != "segment_ids"]
            names += self._task_features
        return (*names, *(name for key in self.extra_features for name in _EXTRA_FEATURES[key]))

    def _select_features(self, features: Features) -> Features:
        """Returns the output features among `features`."""
        return {name: features[name] for name in self.feature_names if name in features}

    def _get_template(self, text_count: int) -> Sequence[TemplateItem]:
        template = self.tokenizer._spec.template
        return template.pair if text_count == 2 else template.single

    def _compute_token_budget(self, text_count: int) -> int | None:
        return compute_token_budget(
            "sequence_length", self.sequence_length, self._get_template(text_count)
        )

    @property
    def _output_tokenizer(self) -> Tokenizer:
        """The tokenizer of the text that a model generates."""
        return self.tokenizer

    @property
    def _has_sampling(self) -> bool:
        return self.tokenizer._has_sampling or self._output_tokenizer._has_sampling

    def _get_encode_options(
        self, special_tokens_in_strings: bool | None, training: bool | None = False
    ) -> dict[str, Any]:
        """Returns the options of one call for `TokenizerPipeline.encode`.

        Those of a second tokenizer are the items `target_options`, which are hashable.
        """

        def get_options(tokenizer: Tokenizer) -> dict[str, Any]:
            match_special = tokenizer._resolve_match_special(special_tokens_in_strings)
            return {"match_special": match_special, **tokenizer._get_sampling_options(training)}

        options = get_options(self.tokenizer)
        if self._output_tokenizer is not self.tokenizer:
            options["target_options"] = tuple(get_options(self._output_tokenizer).items())
        return options

    def _encode(
        self,
        rows: Sequence[tf.Tensor],
        feature_names: Collection[str] = (),
        *,
        limit: int | None = None,
        **options: Any,
    ) -> tuple[Encoding, list[Selection]]:
        """Tokenizes both texts of a pair in one run, and selects the tokens of each.

        Tokens past `limit` will be truncated, so they may be missing.
        """
        encoding = self.tokenizer._pipeline.encode(
            tf.concat(rows, 0),
            unit=get_offset_unit(feature_names),
            word_ids="word_ids" in feature_names,
            limit=limit if self.truncation_side == "right" else None,
            **options,
        )
        return encoding, Selection.from_row_splits(encoding.row_splits).split(len(rows))

    def _build_text_features(
        self,
        rows: Sequence[tf.Tensor],
        feature_names: Collection[str],
        strategy: str,
        **options: Any,
    ) -> Features:
        """Tokenizes texts or pairs, truncates them by `strategy`, and pads them."""
        budget = self._compute_token_budget(len(rows))
        # Of an odd budget, the longer text gets the last token.
        compare_halves = len(rows) == 2 and strategy == "longest_first" and (budget or 0) % 2 == 1
        limit = None if budget is None else budget + 1
        encoding, texts = self._encode(
            rows, feature_names, limit=limit, compare_halves=compare_halves, **options
        )
        kept = truncate_texts(texts, budget, strategy)
        if self.truncation_side == "left":
            kept = [text.keep_last(each.counts) for text, each in zip(texts, kept, strict=True)]
        return self._build_features(self._pad_texts(kept), encoding, feature_names)

    def _pad_texts(self, texts: Sequence[Selection]) -> PaddedBatch:
        template = self._get_template(len(texts))
        length = self.sequence_length
        return PaddedBatch(template, texts, length, self.padding_side, self._get_multiple(length))

    def _get_multiple(self, length: int | None, *, is_fixed: bool = False) -> int | None:
        """Returns `multiple` for `PaddedBatch`. `is_fixed` is for prompts and for packed rows."""
        is_dynamic = length is None or (self.padding == "longest" and not is_fixed)
        return (self.pad_to_multiple_of or 1) if is_dynamic else None

    def _build_features(
        self,
        batch: PaddedBatch,
        encoding: Encoding,
        feature_names: Collection[str],
        pad_id: int | None = None,
    ) -> Features:
        """Returns those of `feature_names` that follow from the tokens alone."""
        pad_id = self.tokenizer.padding_id if pad_id is None else pad_id
        builders: dict[str, Callable[[], tf.Tensor]] = {
            "token_ids": lambda: batch.build_token_ids(encoding.ids, pad_id),
            "segment_ids": batch.build_segment_ids,
            "padding_mask": batch.build_padding_mask,
            "start_offsets": lambda: batch.gather_values(encoding.starts, 0),
            "end_offsets": lambda: batch.gather_values(encoding.ends, 0),
            "word_ids": lambda: batch.gather_values(encoding.word_ids, -1),
            "text_ids": batch.build_text_ids,
            "position_ids": batch.build_position_ids,
        }
        return {name: build() for name, build in builders.items() if name in feature_names}

    def _restore_shape(self, unflatten: Callable[[Any], Any], outputs: Any) -> Any:
        """Gives the outputs for flat rows the input's batch axes and the layer's `dtype`."""
        return tf.nest.map_structure(unflatten, self._cast_integers(outputs))


def resolve_length(tokenizer: Tokenizer, length: SequenceLength, default: int) -> int | None:
    """Replaces "auto" with `default`, or with the model's limit if that is lower."""
    if length != "auto":
        return length
    return min(default, tokenizer._spec.settings.max_sequence_length or default)


def require_length(method: str, name: str, length: int | None) -> int:
    """Returns `length`, the value of the option `name`, which `method` needs to be set."""
    if length is None:
        raise ValueError(f"`{method}` needs a `{name}`, but this preprocessor has None.")
    return length


def compute_token_budget(
    name: str, length: int | None, template: Sequence[TemplateItem]
) -> int | None:
    """Returns how many tokens of text fit into a row of `length`, which is the option `name`."""
    if length is None:
        return None
    special_count = count_special_tokens(template)
    reason = ", the number of special tokens around the text"
    return check_integer(name, length, minimum=special_count, reason=reason) - special_count


def get_offset_unit(feature_names: Collection[str]) -> str | None:
    """Returns the encoder's `unit`, which is None unless offsets are among the features."""
    return None if set(OFFSET_FEATURES).isdisjoint(feature_names) else "char"
