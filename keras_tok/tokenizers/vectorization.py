"""A subword replacement for Keras's `TextVectorization`."""

import os
import reprlib
from collections.abc import Callable, MutableMapping
from typing import Any, Literal, Self

import keras
import numpy as np
import tensorflow as tf

from keras_tok.arguments import check_choice, check_flag, check_integer, check_length
from keras_tok.formats import saved_spec
from keras_tok.formats.files import PathLike, report_file_errors
from keras_tok.formats.vocabulary_files import read_vocabulary
from keras_tok.layers import tensors
from keras_tok.layers.base import TextLayer, expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tracing import GraphCache, disable_autograph, run_on_cpu
from keras_tok.layers.types import NumberInput, Tensor, TextInput, TextOutput
from keras_tok.ops.core.text import replace_invalid_utf8
from keras_tok.spec import TokenizerSpec
from keras_tok.spec.normalizers import Normalizer
from keras_tok.tokenizers.vectorization_pipeline import VectorizationPipeline, generate_batches
from keras_tok.training import vectorization
from keras_tok.training.sizes import MAX_TOKEN_COUNT
from keras_tok.training.vectorization import MIN_TOKENS, RESERVED_TOKENS

type Standardization = (
    Literal["lower_and_strip_punctuation", "lower", "strip_punctuation"]
    | Callable[[tf.Tensor], tf.Tensor]
    | None
)

_ADAPT_BATCH_SIZE = 1024
_COUNTS_ADVICE = "For counts or a multi-hot vector, add a `keras.layers.CategoryEncoding`."


def _check_standardize(name: str, value: Any) -> Any:
    if callable(value):
        return value
    return check_choice(name, value, (*vectorization.NORMALIZERS_BY_NAME,))


def _check_fixed_argument(name: str, value: Any, expected: Any, advice: str) -> None:
    if not (isinstance(value, type(expected)) and value == expected):
        raise ValueError(
            f"Received {name}={reprlib.repr(value)}, but SubwordVectorization supports only "
            f"{name}={expected!r}. {advice}"
        )


@keras.saving.register_keras_serializable("keras_tok")
class SubwordVectorization(TextLayer):
    """Converts text to subword ids, with the arguments, shapes and methods of `TextVectorization`.

    The id 0 is padding, and 1 is unknown text. A word that `adapt` did not see is split into
    subwords. The layer can be put into a model before it has a vocabulary.

    Args:
        max_tokens: The maximum vocabulary size, with the ids 0 and 1. None sets no limit.
        standardize: "lower", "strip_punctuation", "lower_and_strip_punctuation", None, or a
            function from a string tensor to one of the same shape. To load a saved layer, register
            the function with `keras.saving.register_keras_serializable`.
        split: Must be "whitespace".
        ngrams: Must be None.
        output_mode: Must be "int".
        output_sequence_length: If set, each row is truncated or padded to it. Otherwise rows are
            padded to the longest in the batch.
        pad_to_max_tokens: Must be False.
        vocabulary: Tokens or a file, as for `set_vocabulary`.
        idf_weights: Must be None.
        sparse: Must be False.
        ragged: Whether to return a `tf.RaggedTensor`, which is truncated but never padded.
        encoding: Must be "utf-8".
        name: The name of the layer.
        model_type: "wordpiece", "bpe" or "unigram".
        dtype: The integer dtype of the ids. Defaults to "int64".
        trainable: Keras's flag. The layer has no weights.

    >>> layer = keras_tok.SubwordVectorization(max_tokens=100, output_sequence_length=3)
    >>> layer.adapt(["Hot tea", "tea is hot"])
    >>> ids = layer(["Teas", "hot"])
    >>> [[layer.get_vocabulary()[i] for i in row] for row in ids]
    [['tea', '##s', ''], ['hot', '', '']]
    >>> layer.detokenize([int(i) for i in ids[0]])
    'teas'
    """

    max_tokens = Option(
        check_integer, read_only=True, minimum=MIN_TOKENS, maximum=MAX_TOKEN_COUNT, optional=True
    )
    standardize = Option(_check_standardize, read_only=True)
    output_sequence_length = Option(check_length)
    ragged = Option(check_flag)
    model_type = Option(check_choice, read_only=True, choices=("wordpiece", "bpe", "unigram"))

    def __init__(
        self,
        max_tokens: int | None = 20000,
        standardize: Standardization = "lower",
        split: Literal["whitespace"] = "whitespace",
        ngrams: None = None,
        output_mode: Literal["int"] = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: Literal[False] = False,
        vocabulary: PathLike | TextInput | None = None,
        idf_weights: None = None,
        sparse: Literal[False] = False,
        ragged: bool = False,
        encoding: Literal["utf-8"] = "utf-8",
        name: str | None = None,
        *,
        model_type: Literal["wordpiece", "bpe", "unigram"] = "wordpiece",
        dtype: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(dtype=dtype or "int64", name=name, trainable=trainable)
        for argument in (
            (
                "split",
                split,
                "whitespace",
                "To add word boundaries, insert spaces in `standardize`.",
            ),
            ("ngrams", ngrams, None, "For n-grams, use `keras.layers.TextVectorization`."),
            ("output_mode", output_mode, "int", _COUNTS_ADVICE),
            ("pad_to_max_tokens", pad_to_max_tokens, False, _COUNTS_ADVICE),
            ("idf_weights", idf_weights, None, "For TF-IDF, use `keras.layers.TextVectorization`."),
            ("sparse", sparse, False, "For rows without padding, pass ragged=True."),
            ("encoding", str(encoding).lower(), "utf-8", "Use `tf.strings.unicode_transcode`."),
        ):
            _check_fixed_argument(*argument)
        self.max_tokens, self.standardize, self.model_type = max_tokens, standardize, model_type
        self.output_sequence_length, self.ragged = output_sequence_length, ragged
        self._check_dtype()
        self._pipeline: VectorizationPipeline | None = None
        self._spec: TokenizerSpec | None = None
        if vocabulary is not None:
            self.set_vocabulary(vocabulary)

    def call(self, inputs: TextInput) -> Tensor:
        """Returns the ids of a string, or of a batch with the shape `(batch,)` or `(batch, 1)`.

        Raises:
            RuntimeError: If the layer has no vocabulary yet.
        """
        texts = tensors.convert_to_text(inputs)
        shape = self.compute_output_shape(tuple(texts.shape))
        if self._pipeline is None and _is_inferring_shapes():
            # Keras traces a user's layer that holds this one, and reads only shapes and dtypes.
            ids = tf.zeros([size or 1 for size in shape], self.dtype)
            ids = tf.raw_ops.PlaceholderWithDefault(input=ids, shape=shape)
            return tf.RaggedTensor.from_tensor(ids) if self.ragged and len(shape) > 1 else ids
        self._get_pipeline()
        texts = self._apply_callable(texts)
        return self._run(self._encode, tf.squeeze(texts, -1) if texts.shape.rank > 1 else texts)

    __call__ = expose_signature(call)

    @run_on_cpu
    def adapt(
        self,
        data: tf.data.Dataset | TextInput,
        batch_size: int | None = None,
        steps: int | None = None,
    ) -> None:
        """Learns the vocabulary from `data`, in place of any earlier one.

        A dataset or a compiled model that was traced with an earlier vocabulary then raises an
        error. Call `map` or `compile` again.

        Args:
            data: A list, array or tensor of strings, or a dataset or iterable of strings or of
                batches. Of an element `(texts, labels)`, only the texts are read.
            batch_size: The number of texts that a `standardize` function receives at a time.
            steps: The number of elements to read from a dataset or an iterable. None reads all.
        """
        batch_size = check_integer("batch_size", batch_size, minimum=1, optional=True)
        steps = check_integer("steps", steps, minimum=1, optional=True)
        batches = generate_batches(data, batch_size or _ADAPT_BATCH_SIZE, steps)
        spec = vectorization.learn_spec(
            (replace_invalid_utf8(self._apply_callable(batch)) for batch in batches),
            self.max_tokens or MAX_TOKEN_COUNT,
            self.model_type,
            self._get_normalizers(),
        )
        self._set_spec(spec)

    def set_vocabulary(self, vocabulary: PathLike | TextInput, idf_weights: None = None) -> None:
        """Sets the tokens, in place of `adapt`. Those of `get_vocabulary` give the same ids.

        Args:
            vocabulary: A list, array or tensor of tokens, or the path of a file with one token a
                line. The first two, "" and "[UNK]", may be omitted.
            idf_weights: Must be None.

        Raises:
            ValueError: If `model_type` is "unigram", whose ids also depend on learned scores.
        """
        _check_fixed_argument("idf_weights", idf_weights, None, "Omit it.")
        if self.model_type == "unigram":
            raise ValueError(
                "Received a `vocabulary` with model_type='unigram', which also needs a score for "
                "each token. Call `adapt`, or copy a layer with `from_config(layer.get_config())`."
            )
        with report_file_errors(vocabulary):
            tokens = _list_tokens(vocabulary)
            if tokens[: len(RESERVED_TOKENS)] == RESERVED_TOKENS:
                tokens = tokens[len(RESERVED_TOKENS) :]
            vectorization.check_tokens(tokens, self.model_type)
            self._set_spec(
                vectorization.build_spec(tokens, self.model_type, self._get_normalizers())
            )

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[str]:
        """Returns the tokens by id. The special tokens are the first two: "" and "[UNK]"."""
        self._get_pipeline()
        assert self._spec is not None
        tokens = self._spec.vocabulary.tokens[len(RESERVED_TOKENS) :]
        has_special = check_flag("include_special_tokens", include_special_tokens)
        return [*RESERVED_TOKENS, *tokens] if has_special else list(tokens)

    def vocabulary_size(self) -> int:
        """Returns the number of ids, with those for padding and unknown text."""
        return len(self.get_vocabulary())

    @disable_autograph
    def detokenize(self, ids: NumberInput) -> TextOutput:
        """Returns the standardized text of each row of `ids`, without padding.

        It is a string tensor for a TensorFlow tensor, and otherwise `str`.
        """
        texts = self._run(self._get_pipeline().decode, tensors.convert_to_integers(ids))
        return tensors.convert_outputs(texts, (ids,))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Returns the shape of the ids. They replace a last axis of size 1."""
        if len(input_shape) > 1 and input_shape[-1] != 1:
            raise ValueError(
                f"Received text of shape {tuple(input_shape)}. Expected one string for each "
                "example: the shape (batch,) or (batch, 1)."
            )
        batch_shape = input_shape[:-1] if len(input_shape) > 1 else input_shape
        return (*batch_shape, None if self.ragged else self.output_sequence_length)

    def compute_output_spec(self, inputs: Any, **kwargs: Any) -> keras.KerasTensor:
        """Returns the shape and dtype of the ids, which do not depend on the vocabulary."""
        if inputs.dtype != "string":
            raise TypeError(
                f"Received an input of dtype {inputs.dtype}. Expected text, as from "
                '`keras.Input((1,), dtype="string")`.'
            )
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, self.dtype, ragged=self.ragged and len(shape) > 1)

    def get_config(self) -> dict[str, Any]:
        """Returns a config with the vocabulary, if the layer has one."""
        serialized = self._spec and saved_spec.serialize_spec(self._spec)
        return super().get_config() | {saved_spec.SPEC_KEY: serialized}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Stores the vocabulary with a model's weights, whose embedding rows depend on it."""
        if self._spec is not None:
            serialized = saved_spec.serialize_spec(self._spec).encode()
            store[saved_spec.SPEC_KEY] = np.frombuffer(serialized, np.uint8)
            store["format_version"] = np.array(saved_spec.FORMAT_VERSION)

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Restores the vocabulary that `save_own_variables` stored."""
        if saved_spec.SPEC_KEY in list(store.keys()):
            version = int(np.asarray(store["format_version"]))
            saved_spec.check_version(version)
            serialized = np.asarray(store[saved_spec.SPEC_KEY]).tobytes().decode()
            spec = saved_spec.deserialize_spec(serialized, version)
            model_type = type(spec.model).__name__.lower()
            if (model_type, spec.normalizers) != (self.model_type, self._get_normalizers()):
                raise ValueError(
                    f"The weights are from a layer that differs from {self!r} in `model_type` or "
                    "`standardize`. Create the layer with the arguments of the saved one."
                )
            self._set_spec(spec)

    @classmethod
    def _create_from_config(cls, arguments: dict[str, Any], version: int) -> Self:
        serialized = arguments.pop(saved_spec.SPEC_KEY)
        if isinstance(arguments.get("standardize"), dict):
            arguments["standardize"] = _deserialize_callable(arguments["standardize"])
        layer = cls(**arguments)
        if serialized is not None:
            layer._set_spec(saved_spec.deserialize_spec(serialized, version))
        return layer

    def _convert_outputs(self, outputs: Any, inputs: tuple[Any, ...]) -> Any:
        # As in `TextVectorization`, ragged ids stay a tensor also for Python strings.
        return tensors.convert_outputs(outputs, (outputs,))

    def _get_pipeline(self) -> VectorizationPipeline:
        if self._pipeline is None:
            raise RuntimeError(
                f"The SubwordVectorization {self.name!r} has no vocabulary yet. Call "
                "`adapt(texts)` or `set_vocabulary(tokens)` first."
            )
        return self._pipeline

    def _get_normalizers(self) -> tuple[Normalizer, ...]:
        name = None if callable(self.standardize) else self.standardize
        return vectorization.NORMALIZERS_BY_NAME[name]

    def _check_dtype(self, token_count: int = MIN_TOKENS) -> None:
        dtype, id_count = tf.as_dtype(self.dtype), self.max_tokens or token_count
        if not dtype.is_integer or dtype.max < id_count - 1:
            raise ValueError(
                f"Received dtype={dtype.name!r}. Expected an integer type that holds {id_count} "
                "ids, such as 'int64'."
            )

    def _set_spec(self, spec: TokenizerSpec) -> None:
        if spec == self._spec:  # Graphs that were traced with it stay valid.
            return
        token_count = len(spec.vocabulary.tokens)
        if token_count > (self.max_tokens or MAX_TOKEN_COUNT):
            raise ValueError(
                f"Received a vocabulary of {token_count} tokens, with '' and '[UNK]', but "
                f"max_tokens={self.max_tokens}. Increase `max_tokens`, or pass None."
            )
        self._check_dtype(token_count)
        with tf.init_scope():
            pipeline = VectorizationPipeline(spec)
            if self._pipeline is not None:
                self._pipeline.invalidate()
        self._spec, self._pipeline, self._graph_cache = spec, pipeline, GraphCache()

    def _apply_callable(self, texts: tensors.AnyTensor) -> tensors.AnyTensor:
        """Applies `standardize` if it is a function. The named ones are normalizers in the spec."""
        if not callable(self.standardize):
            return texts
        result = self.standardize(texts)
        is_text = tensors.is_text(result) and not isinstance(result, tf.RaggedTensor)
        result = tf.convert_to_tensor(result) if is_text else result
        if not (is_text and result.shape.is_compatible_with(texts.shape)):
            raise ValueError(
                f"`standardize` returned {reprlib.repr(result)} for text of shape {texts.shape}. "
                "Expected a string tensor of the same shape."
            )
        return tf.ensure_shape(result, texts.shape)

    def _encode(self, texts: tf.Tensor) -> tensors.AnyTensor:
        """["hot teas", "tea"] -> [[2, 3, 4], [3, 0, 0]]"""
        rows, unflatten = tensors.flatten(texts)
        ids = self._get_pipeline().encode(rows, self.output_sequence_length, self.ragged)
        return unflatten(tf.cast(ids, self.dtype))


def _is_inferring_shapes() -> bool:
    with keras.SymbolicScope() as scope:
        return scope.original_scope is not None


def _list_tokens(vocabulary: Any) -> tuple[str, ...]:
    if isinstance(vocabulary, str | os.PathLike):
        return read_vocabulary(vocabulary).tokens
    tokens = tensors.convert_to_text(vocabulary)
    if tokens.shape.rank != 1:
        raise ValueError(f"Received a vocabulary of shape {tokens.shape}. Expected one axis.")
    return tuple(token.decode() for token in tokens.numpy())


def _deserialize_callable(config: dict[str, Any]) -> Any:
    try:
        return keras.saving.deserialize_keras_object(config)
    except TypeError as error:
        raise ValueError(
            "Its `standardize` function is not registered. Decorate it with "
            f"`keras.saving.register_keras_serializable()`, or pass `custom_objects`. {error}"
        ) from error
