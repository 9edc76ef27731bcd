"""The base of the preprocessors for encoder-decoder models."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from keras_tok.arguments import check_flag, check_integer, check_length
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor, convert_outputs
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    Features,
    NumberInput,
    SequenceLength,
    TextInput,
    TextOutput,
)
from keras_tok.ops.tasks.padding import PaddedBatch, Selection
from keras_tok.preprocessors.common import generation
from keras_tok.preprocessors.common.base import (
    NO_EXTRA_FEATURES_ADVICE,
    Preprocessor,
    compute_token_budget,
    resolve_length,
)
from keras_tok.preprocessors.common.inputs import (
    Texts,
    convert_texts,
    flatten_texts,
    parse_inputs,
    scale_weights,
)
from keras_tok.spec import TemplateItem
from keras_tok.tokenizers.base import Tokenizer

REJECTED_ARGUMENTS = {
    "sequence_length": "Pass `encoder_sequence_length` and `decoder_sequence_length`.",
    "extra_features": NO_EXTRA_FEATURES_ADVICE,
}
_FEATURES = tuple(
    f"{side}_{name}" for side in ("encoder", "decoder") for name in ("token_ids", "padding_mask")
)
_DEFAULT_ENCODER_LENGTH = 512


class EncoderDecoderPreprocessor(Preprocessor):
    """The base of the preprocessors that return the features of an encoder and of a decoder."""

    encoder_sequence_length = Option(check_length)
    decoder_sequence_length = Option(check_length)
    decoder_start_token_id = Option(check_integer, minimum=0, optional=True)

    _available_features = _FEATURES
    _input_length_name = "encoder_sequence_length"
    _default_sequence_length = 128  # That of the decoder.

    def __init__(
        self,
        tokenizer: Tokenizer,
        encoder_sequence_length: SequenceLength,
        decoder_sequence_length: SequenceLength,
        *,
        decoder_start_token_id: int | None,
        **options: Any,
    ) -> None:
        super().__init__(tokenizer, decoder_sequence_length, **options)
        self.encoder_sequence_length = resolve_length(
            tokenizer, encoder_sequence_length, _DEFAULT_ENCODER_LENGTH
        )
        self.decoder_start_token_id = decoder_start_token_id

    @property
    def sequence_length(self) -> int | None:  # type: ignore[override]
        """The decoder's length, as in keras-hub."""
        return self.decoder_sequence_length

    @sequence_length.setter
    def sequence_length(self, length: int | None) -> None:
        self.decoder_sequence_length = length

    @disable_autograph
    def generate_preprocess(
        self,
        x: TextInput,
        sequence_length: int | None = None,
        *,
        special_tokens_in_strings: bool | None = None,
    ) -> Features:
        """Returns the features from which a model generates up to `sequence_length` tokens.

        `x` holds the sources, or is a pair of them and the prefixes of their targets.
        """
        start_items = (
            TemplateItem(0, self._resolve_decoder_start_id()),
            *itertools.takewhile(lambda item: item.text_index is None, self._get_target_template()),
        )
        length = generation.resolve_prompt_length(
            sequence_length, self.sequence_length, minimum=len(start_items)
        )
        features = self._run(
            self._compute_prompt,
            convert_texts(parse_inputs(convert_dict_to_pair(x)).sequences),
            start_items=start_items,
            length=length,
            **self._get_encode_options(special_tokens_in_strings),
        )
        return convert_outputs(features, x)

    @disable_autograph
    def generate_postprocess(
        self,
        generated: Features | NumberInput,
        *,
        skip_special_tokens: bool = True,
        skip_invalid_ids: bool = False,
    ) -> TextOutput:
        """Returns the text of the decoder's ids or features, without masked padding.

        In an eager call it is always `str`, as keras-hub's `generate` expects.

        Args:
            generated: The ids, or features with `decoder_token_ids` and optionally
                `decoder_padding_mask`.
            skip_special_tokens: Whether special tokens are omitted.
            skip_invalid_ids: Whether an id that no token has is omitted. Otherwise it raises
                `tf.errors.InvalidArgumentError`.
        """
        text = self._run(
            generation.decode_generated,
            *generation.read_generated(generated, prefix="decoder_"),
            pipeline=self._output_tokenizer._pipeline,
            skipped_ids=self._output_tokenizer._list_skipped_ids(skip_special_tokens),
            skip_invalid=check_flag("skip_invalid_ids", skip_invalid_ids),
        )
        return convert_outputs(text)

    def _check_options(self) -> None:
        super()._check_options()
        self._compute_token_budgets()
        spec = self.tokenizer._spec
        source_language = spec.settings.config.get("src_lang")
        has_target_language = spec.template.target or self._output_tokenizer is not self.tokenizer
        if spec.find_language_token(source_language) and not has_target_language:
            raise ValueError(
                f"The tokenizer has src_lang={source_language!r}, so its targets need a language "
                "too. Pass `tgt_lang` to `from_pretrained`."
            )
        self._output_tokenizer.id_to_token(self._resolve_decoder_start_id())

    def _compute_token_budgets(self) -> tuple[int | None, int | None]:
        """Returns how many tokens of a source and of a target fit into a row."""
        return (
            compute_token_budget(
                "encoder_sequence_length", self.encoder_sequence_length, self._get_template(1)
            ),
            compute_token_budget(
                "decoder_sequence_length", self.decoder_sequence_length, self._get_target_template()
            ),
        )

    def _compute_token_budget(self, text_count: int) -> int | None:
        return self._compute_token_budgets()[0]

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features that a call returns."""
        return self.features or _FEATURES

    def _get_target_template(self) -> Sequence[TemplateItem]:
        template = self._output_tokenizer._spec.template
        return template.target or template.single

    def _resolve_decoder_start_id(self) -> int:
        tokenizer = self._output_tokenizer
        # mBART starts with the language code that its targets end with.
        last_ids = [item.token_id for item in tokenizer._spec.template.target[-1:]]
        candidates = (
            self.decoder_start_token_id,
            *(token_id for token_id in last_ids if token_id != tokenizer.end_token_id),
            tokenizer._spec.settings.decoder_start_id,
            tokenizer.start_token_id,
            tokenizer.padding_id,
        )
        return next(token_id for token_id in candidates if token_id is not None)

    def _encode_pairs(
        self,
        rows: Sequence[tf.Tensor],
        *,
        limit: int | None = None,
        target_options: Iterable[tuple[str, Any]] | None = None,
        **options: Any,
    ) -> tuple[tf.Tensor, list[Selection]]:
        """Returns the ids of the sources and of any targets, and a selection of each.

        The items `target_options` replace `options` for the targets.
        """
        pipeline = self._output_tokenizer._pipeline
        pipeline = pipeline.target_pipeline or pipeline
        if pipeline is self.tokenizer._pipeline or len(rows) == 1:
            encoding, selections = self._encode(rows, limit=limit, **options)
            return encoding.ids, selections
        sources, _ = self._encode(rows[:1], limit=limit, **options)
        targets = pipeline.encode(
            rows[1],
            limit=limit if self.truncation_side == "right" else None,
            **dict(target_options or options),
        )
        target_splits = targets.row_splits + tf.size(sources.ids)
        row_splits = tf.concat([sources.row_splits[:-1], target_splits], 0)
        ids = tf.concat([sources.ids, targets.ids], 0)
        return ids, Selection.from_row_splits(row_splits).split(2)

    def _pad_tokens(
        self,
        template: Sequence[TemplateItem],
        tokens: Selection,
        length: int | None,
        side: str,
        is_fixed: bool = False,
    ) -> PaddedBatch:
        budget = compute_token_budget("sequence_length", length, template)
        kept = tokens.truncate(budget, self.truncation_side)
        multiple = self._get_multiple(length, is_fixed=is_fixed)
        return PaddedBatch(template, [kept], length, side, multiple)

    def _build_encoder_features(
        self, ids: tf.Tensor, sources: Selection, is_fixed: bool = False
    ) -> Features:
        template, length = self._get_template(1), self.encoder_sequence_length
        batch = self._pad_tokens(template, sources, length, self.padding_side, is_fixed)
        return {
            "encoder_token_ids": batch.build_token_ids(ids, self.tokenizer.padding_id),
            "encoder_padding_mask": batch.build_padding_mask(),
        }

    def _build_example(
        self,
        ids: tf.Tensor,
        sources: Selection,
        targets: Selection,
        sample_weight: AnyTensor | None,
        is_fixed: bool = False,
    ) -> Example:
        """The decoder reads its start token and then the labels. It is padded on the right."""
        pad_id, start_id = self._output_tokenizer.padding_id, self._resolve_decoder_start_id()
        template, length = self._get_target_template(), self.decoder_sequence_length
        batch = self._pad_tokens(template, targets, length, "right", is_fixed)
        labels, mask = batch.build_token_ids(ids, pad_id), batch.build_padding_mask()
        shifted_labels = tf.pad(labels, [[0, 0], [1, 0]], constant_values=start_id)[:, :-1]
        features = self._build_encoder_features(ids, sources, is_fixed) | {
            "decoder_token_ids": tf.where(mask, shifted_labels, pad_id),
            "decoder_padding_mask": mask,
        }
        weights = scale_weights(tf.cast(mask, tf.float32), sample_weight)
        return self._select_features(features), labels, weights

    def _compute_prompt(
        self, texts: Texts, start_items: Sequence[TemplateItem], length: int | None, **options: Any
    ) -> Features:
        rows, unflatten = flatten_texts(texts)
        ids, (sources, *prefixes) = self._encode_pairs(rows, **options)
        template = [*start_items, TemplateItem(0, text_index=0)]
        targets = prefixes[0] if prefixes else sources.keep_first(0)
        batch = self._pad_tokens(template, targets, length, "right", is_fixed=True)
        pad_id = generation.find_prompt_padding_id(self._output_tokenizer)
        features = self._build_encoder_features(ids, sources) | {
            "decoder_token_ids": batch.build_token_ids(ids, pad_id),
            "decoder_padding_mask": batch.build_padding_mask(),
        }
        return self._restore_shape(unflatten, self._select_features(features))


def convert_dict_to_pair(x: Any) -> Any:
    """keras-hub's tasks take a dict of the two texts. Any other input is unchanged."""
    if not isinstance(x, Mapping):
        return x
    if x.keys() != {"encoder_text", "decoder_text"}:
        raise ValueError(
            f"Received the keys {list(x)}. Expected 'encoder_text' and 'decoder_text'."
        )
    return x["encoder_text"], x["decoder_text"]
