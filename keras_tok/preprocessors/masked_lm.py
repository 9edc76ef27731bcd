"""Features and labels for a masked language model, from text or from ids."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_tok.arguments import check_choice, check_names
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor, flatten_rows, is_text
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    Features,
    NumberInput,
    Padding,
    Seed,
    SequenceLength,
    Side,
    TextInput,
)
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.padding import TRUNCATION_STRATEGIES, PaddedBatch, Selection
from keras_tok.preprocessors.common.base import Preprocessor, get_offset_unit
from keras_tok.preprocessors.common.documents import pack_documents
from keras_tok.preprocessors.common.inputs import (
    Texts,
    assert_ids_in_range,
    convert_texts,
    convert_weights,
    flatten_texts,
    parse_inputs,
    read_features,
)
from keras_tok.preprocessors.common.masking import (
    MASKED_FEATURES,
    OPTIONAL_INPUT_FEATURES,
    MaskingMixin,
)
from keras_tok.preprocessors.common.options import (
    check_feature_dtype,
    check_feature_names,
    check_tokenizer,
)
from keras_tok.preprocessors.common.seeds import convert_seed
from keras_tok.tokenizers.base import Tokenizer


@keras.saving.register_keras_serializable("keras_tok")
class MaskedLMPreprocessor(MaskingMixin, Preprocessor):
    """Converts texts or pairs to (features with `mask_positions`, the ids there, their weights).

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 512, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        mask_selection_rate: The fraction of ordinary tokens to select. A row gets at least one.
        mask_selection_length: The width of `mask_positions`. None is enough for the rate.
        mask_token_rate: The fraction of selected tokens that become the mask token.
        random_token_rate: The fraction that become a random ordinary token. The rest stay.
        whole_word: Whether the tokens of a word are selected together.
        seed: Makes the sequence of calls repeat from run to run.
        truncate: Which text of a pair loses tokens: "longest_first", "only_first", "only_second",
            "round_robin" or "waterfall".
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

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea"])
    >>> pre = keras_tok.MaskedLMPreprocessor(tok, 4, mask_token_rate=1, random_token_rate=0)
    >>> features, labels, weights = pre("tea")
    >>> features["token_ids"].numpy().tolist(), labels.numpy().tolist()
    ([2, 4, 3, 0], [5])
    """

    truncate = Option(check_choice, choices=TRUNCATION_STRATEGIES)

    _task_features = ("mask_positions",)
    _available_features = MASKED_FEATURES

    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        mask_selection_rate: float = 0.15,
        mask_selection_length: int | None = None,
        mask_token_rate: float = 0.8,
        random_token_rate: float = 0.1,
        whole_word: bool = False,
        seed: int | None = None,
        truncate: str = "longest_first",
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
        super().__init__(
            tokenizer,
            sequence_length,
            padding=padding,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side,
            truncation_side=truncation_side,
            extra_features=extra_features,
            features=features,
            dtype=dtype,
            name=name,
            trainable=trainable,
        )
        self.truncate = truncate
        self._set_masking_options(
            mask_selection_rate=mask_selection_rate,
            mask_selection_length=mask_selection_length,
            mask_token_rate=mask_token_rate,
            random_token_rate=random_token_rate,
            whole_word=whole_word,
            seed=seed,
        )
        self._check_options()

    def call(
        self,
        x: TextInput,
        *rest: TextInput | NumberInput,
        y: TextInput | NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        seed: Seed | None = None,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Example:
        """Returns features, labels and weights. A second text completes a pair.

        The masked tokens replace any other label. With a `seed` of one or two integers, the result
        is a pure function of the arguments. A NumPy generator as `seed` supplies two.
        """
        inputs = parse_inputs(
            x, *rest or [y], y=y if rest else None, sample_weight=sample_weight, is_second=is_text
        )
        return self._run(
            self._compute_example,
            convert_texts(inputs.sequences),
            convert_weights(inputs.sample_weight),
            convert_seed(seed),
            **self._get_encode_options(special_tokens_in_strings, training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def pack(self, dataset: tf.data.Dataset, *, training: bool = False) -> tf.data.Dataset:
        """Returns a dataset of masked rows of `sequence_length`, which hold every token.

        Documents are joined with the separator token and split into rows, and each row gets the
        model's special tokens. Each epoch draws new masks.

        Args:
            dataset: Strings, or each document's ids from `tokenizer`, batched or not.
            training: Whether a tokenizer with `sampling_alpha` samples.
        """
        names, length = self._list_required_features(), self.sequence_length
        token_budget = self._require_token_budget("pack")
        if get_offset_unit(names):
            raise ValueError(
                f"Received features={self.feature_names}, but a packed row has no single text for "
                "offsets to refer to. Remove the offsets from `features` and `extra_features`."
            )

        def build_examples(rows: Encoding, seed: tf.Tensor) -> Example:
            tokens = Selection.from_row_splits(rows.row_splits)
            batch = PaddedBatch(self._get_template(1), [tokens], length, self.padding_side)
            features = self._build_features(batch, rows, names)
            features, labels, weights = self._mask_features(features, None, seed)
            return self._cast_integers((self._select_features(features), labels, weights))

        return pack_documents(
            dataset,
            self.tokenizer,
            build_examples,
            token_budget=token_budget,
            seed=self.seed,
            word_ids="word_ids" in names,
            **self._get_encode_options(None, training),
        )

    def _list_required_features(self) -> tuple[str, ...]:
        """Returns the names of the output features and of those that masking reads."""
        mask_inputs = OPTIONAL_INPUT_FEATURES if self.whole_word else ["padding_mask"]
        return (*self.feature_names, "token_ids", *mask_inputs)

    def _compute_example(
        self,
        texts: Texts,
        sample_weight: AnyTensor | None,
        seed: tf.Tensor | None,
        **options: Any,
    ) -> Example:
        rows, unflatten = flatten_texts(texts)
        names = self._list_required_features()
        features = self._build_text_features(rows, names, self.truncate, **options)
        features, labels, weights = self._mask_features(features, sample_weight, seed)
        return self._restore_shape(unflatten, (self._select_features(features), labels, weights))


@keras.saving.register_keras_serializable("keras_tok")
class MaskGenerator(MaskingMixin):
    """Masks as `MaskedLMPreprocessor` does, but takes ids or features that were computed earlier.

    With `whole_word`, words are found by the feature `word_ids`, or else by subword prefixes.

    Args:
        tokenizer: The tokenizer that produced the ids.
        mask_selection_rate: The fraction of ordinary tokens to select. A row gets at least one.
        mask_selection_length: The width of `mask_positions`. None is enough for the rate.
        mask_token_rate: The fraction of selected tokens that become the mask token.
        random_token_rate: The fraction that become a random ordinary token. The rest stay.
        whole_word: Whether the tokens of a word are selected together.
        seed: Makes the sequence of calls repeat from run to run.
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea"])
    >>> masker = keras_tok.MaskGenerator(tok, mask_token_rate=1, random_token_rate=0)
    >>> masker([2, 5, 3, 0])[0]["token_ids"].numpy().tolist()
    [2, 4, 3, 0]
    """

    tokenizer = Option(check_tokenizer, read_only=True)  # type: ignore[assignment]
    features = Option(check_feature_names)

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        mask_selection_rate: float = 0.15,
        mask_selection_length: int | None = None,
        mask_token_rate: float = 0.8,
        random_token_rate: float = 0.1,
        whole_word: bool = False,
        seed: int | None = None,
        features: Iterable[str] | None = None,
        dtype: str | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(dtype=check_feature_dtype(dtype), name=name, trainable=trainable)
        self.tokenizer, self.features = tokenizer, features
        self._set_masking_options(
            mask_selection_rate=mask_selection_rate,
            mask_selection_length=mask_selection_length,
            mask_token_rate=mask_token_rate,
            random_token_rate=random_token_rate,
            whole_word=whole_word,
            seed=seed,
        )
        self._check_options()

    @property
    def input_dtype(self) -> str:
        return "int32"

    def call(
        self,
        x: Features | NumberInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        seed: Seed | None = None,
    ) -> Example:
        """Returns the features with `mask_positions`, the ids that were there, and weights."""
        provided = dict(x) if isinstance(x, Mapping) else {"token_ids": x}
        names = ["token_ids", *(name for name in OPTIONAL_INPUT_FEATURES if name in provided)]
        tensors = dict(zip(names, read_features(provided, *names), strict=True))
        masked, labels, weights = self._run(
            self._compute_example, tensors, convert_weights(sample_weight), convert_seed(seed)
        )
        features = provided | masked
        if missing := [name for name in self.features or () if name not in features]:
            raise ValueError(
                f"`features` names {missing}, but the input has only {list(provided)}."
            )
        return {name: features[name] for name in self.features or features}, labels, weights

    __call__ = expose_signature(call)

    def _check_options(self) -> None:
        super()._check_options()
        check_names("features", self.features or (), MASKED_FEATURES)

    def _compute_example(
        self,
        provided: dict[str, AnyTensor],
        sample_weight: AnyTensor | None,
        seed: tf.Tensor | None,
    ) -> Example:
        ids = provided["token_ids"]
        rows, unflatten = flatten_rows(ids)
        provided = {"padding_mask": tf.ones_like(ids, tf.bool)} | provided
        features = {name: _convert_to_dense_rows(tensor) for name, tensor in provided.items()}
        features["token_ids"] = assert_ids_in_range(
            features["token_ids"], self.tokenizer.vocabulary_size()
        )

        masked, labels, weights = self._mask_features(features, sample_weight, seed)
        token_ids = tf.cast(masked["token_ids"], ids.dtype)
        if isinstance(ids, tf.RaggedTensor) and ids.shape[-1] is None:
            token_ids = tf.RaggedTensor.from_tensor(token_ids, lengths=rows.row_lengths())
        updates = {"token_ids": token_ids, "mask_positions": masked["mask_positions"]}
        return tf.nest.map_structure(unflatten, self._cast_integers((updates, labels, weights)))


def _convert_to_dense_rows(tensor: AnyTensor) -> tf.Tensor:
    """Flattens the batch axes and pads: [[[7], [8, 9]]] -> [[7, 0], [8, 9]]"""
    width = tensor.shape[-1]
    if isinstance(tensor, tf.RaggedTensor):
        return flatten_rows(tensor)[0].to_tensor(shape=[None, width])
    shape = tf.shape(tensor)
    rows = tf.reshape(tensor, [tf.reduce_prod(shape[:-1]), shape[-1]])
    return tf.ensure_shape(rows, [None, width])
