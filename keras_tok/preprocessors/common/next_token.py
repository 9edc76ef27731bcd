"""The base of the decoder-only preprocessors: padded rows, packed rows and prompts."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_tok.arguments import check_flag
from keras_tok.layers.tensors import AnyTensor, convert_outputs
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import Example, Features, NumberInput, TextOutput
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.packing import (
    PackedTokens,
    compute_labels,
    pack_split_examples,
    pack_whole_examples,
)
from keras_tok.ops.tasks.padding import PaddedBatch, Selection
from keras_tok.ops.tasks.truncation import Examples, TokenType, truncate_examples, truncate_prompts
from keras_tok.preprocessors.common import generation
from keras_tok.preprocessors.common.base import (
    DEFAULT_FEATURES,
    Preprocessor,
    require_length,
)
from keras_tok.preprocessors.common.inputs import scale_weights
from keras_tok.spec import TemplateItem
from keras_tok.tokenizers.base import Tokenizer

TEXT_ITEM = TemplateItem(0, text_index=0)
_PACKED_FEATURES = (*DEFAULT_FEATURES, "position_ids")


class NextTokenPreprocessor(Preprocessor):
    """The base of the preprocessors for models that predict each next token."""

    _available_features = _PACKED_FEATURES
    _default_sequence_length = 1024

    @disable_autograph
    def generate_postprocess(
        self,
        generated: Features | NumberInput,
        *,
        skip_special_tokens: bool = True,
        skip_invalid_ids: bool = False,
    ) -> TextOutput:
        """Returns the text of ids or of features, without masked padding.

        In an eager call it is always `str`, as keras-hub's `generate` expects.

        Args:
            generated: The ids, or features with `token_ids` and optionally `padding_mask`.
            skip_special_tokens: Whether special tokens are omitted.
            skip_invalid_ids: Whether an id that no token has is omitted. Otherwise it raises
                `tf.errors.InvalidArgumentError`.
        """
        skips_special = check_flag("skip_special_tokens", skip_special_tokens)
        text = self._run(
            generation.decode_generated,
            *generation.read_generated(generated),
            pipeline=self.tokenizer._pipeline,
            skipped_ids=self._list_hidden_ids() if skips_special else (),
            skip_invalid=check_flag("skip_invalid_ids", skip_invalid_ids),
        )
        return convert_outputs(text)

    def _list_hidden_ids(self) -> tuple[int, ...]:
        """Returns the ids that `generate_postprocess` skips."""
        return tuple(self.tokenizer.special_token_ids)

    def _get_template(self, text_count: int) -> Sequence[TemplateItem]:
        return [TEXT_ITEM]  # An example already has its special tokens, which may be truncated.

    def _truncate_examples(self, examples: Examples, has_completion: tf.Tensor | bool) -> Examples:
        if self.sequence_length is None:
            return examples
        return truncate_examples(
            examples, has_completion, self.sequence_length, self.truncation_side
        )

    def _pad_examples(self, examples: Examples, sample_weight: AnyTensor | None) -> Example:
        length, pad_id = self.sequence_length, self.tokenizer.padding_id
        batch = self._pad_texts(
            [Selection.from_row_splits(examples.row_splits).truncate(length, self.truncation_side)]
        )
        labels, weights = compute_labels(examples, pad_id)
        return (
            self._build_features(
                batch, Encoding(examples.ids, examples.row_splits), self.feature_names
            ),
            batch.gather_values(labels, pad_id),
            scale_weights(batch.gather_values(weights, 0), sample_weight),
        )

    def _pad_prompts(
        self, prompts: Examples, length: int | None, side: str | None, pad_id: int | None
    ) -> Features:
        prompts = prompts if length is None else truncate_prompts(prompts, length)
        side = side or self.padding_side
        if pad_id is None:
            pad_id = generation.find_prompt_padding_id(self.tokenizer)
        tokens = Selection.from_row_splits(prompts.row_splits)
        multiple = self._get_multiple(length, is_fixed=True)
        batch = PaddedBatch([TEXT_ITEM], [tokens], length, side, multiple)
        return self._build_features(
            batch, Encoding(prompts.ids, prompts.row_splits), self.feature_names, pad_id
        )

    def _pack_dataset(
        self,
        batches: tf.data.Dataset,
        encode: Callable[..., Examples],
        *,
        split_examples: bool,
        has_prompts: bool,
    ) -> tf.data.Dataset:
        """Returns a dataset of packed rows. `encode` tokenizes one of `batches`."""
        length = require_length("pack", "sequence_length", self.sequence_length)
        pad_id = self.tokenizer.padding_id
        split_examples = check_flag("split_examples", split_examples)
        names = self.features or _PACKED_FEATURES
        if has_prompts and {"segment_ids", "position_ids"}.isdisjoint(names):
            raise ValueError(
                f"Received features={names}, from which a model cannot tell packed examples apart, "
                "so each would attend to its neighbours. Leave `features` at None, and train "
                "`keras_tok.build_packed_model(task)`."
            )

        def encode_batch(*batch: Any) -> PackedTokens:
            examples = encode(*batch)
            kept = Selection.from_row_splits(examples.row_splits)
            kept = kept if split_examples else kept.truncate(length, self.truncation_side)
            return PackedTokens.from_examples(examples, kept, pad_id)

        def pad_row(row: PackedTokens) -> Example:
            features, labels, weights = row.pad(length, pad_id, self.padding_side)
            return self._cast_integers(({name: features[name] for name in names}, labels, weights))

        tokens = batches.map(disable_autograph(encode_batch), num_parallel_calls=tf.data.AUTOTUNE)
        rows = (pack_split_examples if split_examples else pack_whole_examples)(tokens, length)
        return rows.map(disable_autograph(pad_row))


def build_text_template(
    tokenizer: Tokenizer, add_start_token: bool | None, add_end_token: bool
) -> list[TemplateItem]:
    """Returns the template of a plain text. With None it starts as the tokenizer's own does."""

    def build_item(token_type: str) -> TemplateItem:
        vocabulary, option = tokenizer._spec.vocabulary, f"add_{token_type}_token=True"
        return TemplateItem(0, vocabulary.require_special_token_id(token_type, option))

    if add_start_token is None:
        single = tokenizer._spec.template.single
        start_items = list(single[: [item.text_index for item in single].index(0)])
    else:
        start_items = [build_item("start")] if add_start_token else []
    return [*start_items, TEXT_ITEM, *([build_item("end")] if add_end_token else [])]


def add_special_tokens(
    encoding: Encoding,
    is_trained: tf.Tensor,
    items: Sequence[TemplateItem],
    trains_start: bool = False,
) -> Examples:
    """Applies the template `items`. Tokens after the text are trained; those before are markers.

    Ids [7, 8], trained [F, T], <s> A </s> -> ids [<s>, 7, 8, </s>], weights [0, 0, 1, 1]
    """
    rows = PaddedBatch(items, [Selection.from_row_splits(encoding.row_splits)], None, None)
    ids = rows.build_token_ids(encoding.ids, 0)
    is_start = [index < items.index(TEXT_ITEM) for index in range(len(items))]
    is_trained = rows.gather_with_items(
        [trains_start or not each for each in is_start], is_trained, False
    ).values
    is_marker = rows.gather_with_items(is_start, tf.zeros_like(encoding.ids, tf.bool), False).values
    return Examples(
        ids.values,
        tf.cast(ids.row_splits, tf.int32),
        tf.cast(is_trained, tf.float32),
        tf.where(is_marker, int(TokenType.MARKER), int(TokenType.CONTENT)),
        tf.zeros_like(ids.values),
    )
