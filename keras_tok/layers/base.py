"""The base of every layer. It runs TensorFlow ops under any Keras backend."""

import functools
import reprlib
from collections.abc import Callable, Hashable
from typing import Any, Self, cast

import keras
import tensorflow as tf

from keras_tok.arguments import check_flag
from keras_tok.formats import format_1
from keras_tok.formats.files import report_file_errors
from keras_tok.formats.saved_spec import FORMAT_VERSION, check_version
from keras_tok.layers.call_context import get_context_training
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import convert_outputs, is_tf_tensor
from keras_tok.layers.tracing import GraphCache, disable_autograph, run_on_cpu

# A functional model records this keyword with each call, and saved models hold it. It marks a
# call from a model, whose next layer needs tensors.
_MODEL_CALL_KEYWORD = "in_model"


def expose_signature[Call: Callable[..., Any]](call: Call) -> Call:
    """Returns a `__call__` for which `help` and editors show the parameters of `call`."""

    @disable_autograph
    @functools.wraps(call)
    def call_layer(self: "TextLayer", *args: Any, **kwargs: Any) -> Any:
        return self._dispatch_call(args, kwargs)

    return cast(Call, call_layer)


class TextLayer(keras.layers.Layer):
    """A layer without weights whose `call` takes what users pass and returns TensorFlow tensors.

    A subclass sets `__call__ = expose_signature(call)`. That bypasses `Layer.__call__`, which
    would convert strings to JAX or PyTorch tensors.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Keras would search the arguments, such as a whole vocabulary, for a default config.
        return super().__new__(cls)

    def __init__(self, *, dtype: str | None, name: str | None, trainable: bool) -> None:
        super().__init__(dtype=dtype or "int32", autocast=False, name=name, trainable=trainable)
        self._requested_dtype = None if dtype is None else self.dtype
        # XLA has no strings. Nor have JAX and PyTorch, so there a layer that takes text can only be
        # held beside a model's graph, as a keras-hub task holds its preprocessor.
        self.supports_jit = keras.backend.backend() != "tensorflow" and self.input_dtype == "string"
        self.built = True
        self._graph_cache = GraphCache()

    @property
    def input_dtype(self) -> str:
        return "string"

    @property
    def compute_dtype(self) -> str:
        return self.input_dtype  # A `Sequential` with no `Input` creates one of this dtype.

    @disable_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch_call(args, kwargs)

    def _dispatch_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        training = kwargs.pop("training", None)  # Any Keras layer accepts it.
        is_model_call = kwargs.pop(_MODEL_CALL_KEYWORD, False)
        is_symbolic = _has_keras_tensor([*args, *kwargs.values()])
        # A saved model replays a pair of inputs as a list, also to a user's layer that wraps one.
        if is_symbolic or is_model_call:
            args = tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args)
        elif args and _is_two_batches_of_text(args[0]):
            args = (tuple(args[0]), *args[1:])
        args, kwargs = self._adapt_arguments(args, kwargs, is_model_call)
        if training is not None and (is_symbolic or self._has_sampling):
            kwargs["training"] = training
        if is_symbolic:
            self.supports_jit = False
            return keras.Operation.__call__(self, *args, **kwargs, **{_MODEL_CALL_KEYWORD: True})
        outputs = self.call(*args, **kwargs)
        if is_model_call:
            return outputs
        return self._convert_outputs(outputs, (*args, *kwargs.values())[:1])

    @property
    def _has_sampling(self) -> bool:
        """Whether the layer samples subwords in training. Its `call` must then take `training`."""
        return False

    def _get_sampling_options(self, training: bool | None) -> dict[str, Any]:
        """Returns the encoder's options for a call's `training`. None follows the enclosing call.

        They are empty unless the call samples, so that all other calls share one graph.
        """
        if not self._has_sampling:
            return {}
        training = get_context_training() if training is None else training
        return {"sample": True} if check_flag("training", training, optional=True) else {}

    def _adapt_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_model_call: bool
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return args, kwargs

    def _convert_outputs(self, outputs: Any, inputs: tuple[Any, ...]) -> Any:
        return convert_outputs(outputs, inputs)

    symbolic_call = keras.Operation.symbolic_call  # Unlike `Layer`'s, it records the call.

    @run_on_cpu
    def compute_output_spec(self, *args: Any, **kwargs: Any) -> object:
        """Traces `call`, so that no layer has to describe its outputs a second time."""
        for name in (_MODEL_CALL_KEYWORD, "training"):
            kwargs.pop(name, None)
        leaves = keras.tree.flatten((args, kwargs))

        def call_on_tensors(*tensors: Any) -> Any:
            remaining = iter(tensors)
            items = [next(remaining) if isinstance(x, keras.KerasTensor) else x for x in leaves]
            tensor_args, tensor_kwargs = keras.tree.pack_sequence_as((args, kwargs), items)
            return self.call(*tensor_args, **tensor_kwargs)

        tensor_specs = [
            (tf.RaggedTensorSpec if leaf.ragged else tf.TensorSpec)(leaf.shape, leaf.dtype)
            for leaf in leaves
            if isinstance(leaf, keras.KerasTensor)
        ]
        graph = tf.function(call_on_tensors, autograph=False).get_concrete_function(*tensor_specs)
        return tf.nest.map_structure(_convert_to_keras_tensor, graph.structured_outputs)

    def tf_resources(self) -> tf.Module:
        """Returns the tables and kernels that the layer's ops use, for a SavedModel to track.

        Under JAX or PyTorch, TensorFlow cannot track a layer, so an export must hold this.
        """
        resources = tf.Module()
        resources.parts = [
            part.tf_resources() if isinstance(part, TextLayer) else part
            for part in vars(self).values()
            if isinstance(part, tf.Module | TextLayer)
        ]
        return resources

    def get_config(self) -> dict[str, Any]:
        """Returns all that `from_config` needs. A tokenizer stays a layer, so clones share it."""
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self._requested_dtype,
            "format_version": FORMAT_VERSION,
            **self._get_options(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Returns the layer for a config of this or of an earlier format version."""
        with report_file_errors(f"the saved {cls.__name__}"):
            arguments = dict(config)
            version = arguments.pop("format_version", None)
            check_version(version)
            try:
                return cls._create_from_config(arguments, version)
            except TypeError as error:
                raise ValueError(
                    f"Its config does not match its constructor: {error}. A subclass must return "
                    "its own arguments from `get_config`, and pass `**options` on."
                ) from error

    @classmethod
    def _create_from_config(cls, arguments: dict[str, Any], version: int) -> Self:
        tokenizer = _deserialize_tokenizer(arguments.pop("tokenizer"))
        if "target_tokenizer" in arguments:
            arguments["target_tokenizer"] = _deserialize_tokenizer(arguments["target_tokenizer"])
        if arguments.get("extra_features") in ([], ()):  # Also in classes that have no extras.
            del arguments["extra_features"]
        return cast(Any, cls)(tokenizer, **arguments)

    def __repr__(self) -> str:
        format_value = reprlib.Repr(maxother=80, maxstring=40).repr
        options = (f"{name}={format_value(value)}" for name, value in self._get_options().items())
        return f"<{type(self).__name__}: {', '.join(options)}>"

    def __str__(self) -> str:
        return repr(self)

    @classmethod
    @functools.cache
    def _list_option_names(cls) -> tuple[str, ...]:
        attributes = {name: x for base in cls.__mro__[::-1] for name, x in vars(base).items()}
        return tuple(name for name, value in attributes.items() if isinstance(value, Option))

    def _get_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._list_option_names()}

    def _check_options(self) -> None:
        """Raises `ValueError` if the options conflict. The outermost constructor calls it."""

    def _run(self, function: Callable[..., Any], *inputs: Any, **options: Hashable) -> Any:
        """Returns `function(*inputs, **options)`. An eager call runs one cached graph."""
        if not tf.executing_eagerly():
            return function(*inputs, **options)
        layer_state = tuple(self._get_options().values())
        return self._graph_cache.run(function, inputs, options, layer_state)

    def _cast_integers(self, outputs: Any) -> Any:
        """Casts the integer tensors in `outputs` to the layer's `dtype`, if one was passed."""
        if self._requested_dtype is None:
            return outputs
        return tf.nest.map_structure(
            lambda x: tf.cast(x, self._requested_dtype) if x.dtype.is_integer else x, outputs
        )


def _deserialize_tokenizer(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "handle" in value:
        return format_1.find_tokenizer(value["handle"])
    return keras.saving.deserialize_keras_object(value)


def _is_two_batches_of_text(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) == 2
        and all(is_tf_tensor(x) and x.dtype == tf.string and x.shape.rank for x in value)
    )


def _has_keras_tensor(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(_has_keras_tensor(item) for item in value if not isinstance(item, str | int))
    return isinstance(value, keras.KerasTensor)


def _convert_to_keras_tensor(tensor: tf.Tensor | tf.RaggedTensor) -> keras.KerasTensor:
    is_ragged = isinstance(tensor, tf.RaggedTensor)
    return keras.KerasTensor(tuple(tensor.shape), tensor.dtype.name, ragged=is_ragged)
