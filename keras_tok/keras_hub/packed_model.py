"""Builds a model that trains a keras-hub language model on packed rows."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

_TASK_INPUTS = ("token_ids", "padding_mask")
_PACKING_INPUTS = ("segment_ids", "position_ids")
_MASK_ARGUMENT = "decoder_attention_mask"


def build_packed_model(task: keras.Model) -> keras.Model:
    """Returns a model that gives each example in a packed row the logits that it has alone.

    The model takes the features of `pack`, and shares its layers with `task`, so fitting it trains
    the task. It is compiled with the task's loss and a new optimizer of the same configuration.

    Args:
        task: A keras-hub `CausalLM`.

    Raises:
        TypeError: If `task` is not a `CausalLM`.
        ValueError: If the model cannot keep attention inside each example, as Gemma cannot.
    """
    import keras_hub

    if not isinstance(task, keras_hub.models.CausalLM):
        raise TypeError(
            f"Received a {type(task).__name__}. Expected a keras-hub `CausalLM`, such as "
            "`keras_hub.models.Llama3CausalLM(backbone)`."
        )
    if not isinstance(task.input, Mapping) or task.input.keys() != {*_TASK_INPUTS}:
        raise _build_unsupported_error(task, f"it has other inputs than {_TASK_INPUTS}")
    inputs = {
        name: keras.Input((None,), dtype="int32", name=name)
        for name in (*_TASK_INPUTS, *_PACKING_INPUTS)
    }
    segments = inputs["segment_ids"]
    mask = keras.ops.equal(keras.ops.expand_dims(segments, 2), keras.ops.expand_dims(segments, 1))
    masked_layers = []

    def call_layer(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer is task.backbone:
            return _replay_graph(layer, inputs, call_layer)
        parameters = inspect.signature(layer.call).parameters
        if _MASK_ARGUMENT in parameters:
            kwargs[_MASK_ARGUMENT] = mask
            masked_layers.append(layer)
        elif "positions" in parameters:
            kwargs["positions"] = inputs["position_ids"]
        return layer(*args, **kwargs)

    logits = _replay_graph(task, inputs, call_layer)
    if not masked_layers:
        raise _build_unsupported_error(task, f"its layers take no `{_MASK_ARGUMENT}`")
    # Rotary embeddings depend on distances alone, so `position_ids` may be unused.
    logits = _ConnectInputs(dtype=logits.dtype)(logits, inputs["position_ids"])
    model = keras.Model(inputs, logits, name=f"{task.name}_packed")
    _check_examples_are_isolated(model, task)
    if task.compiled:
        optimizer = task.optimizer
        model.compile(
            optimizer and type(optimizer).from_config(optimizer.get_config()),
            task.loss,
            weighted_metrics=[keras.metrics.SparseCategoricalAccuracy()],
            jit_compile=task.jit_compile,
        )
    return model


@keras.saving.register_keras_serializable("keras_tok", "ConnectInputs")
class _ConnectInputs(keras.layers.Layer):
    """Returns its first argument. Keras rejects a model with an input that leads nowhere."""

    def call(self, outputs: Any, unused_input: Any) -> Any:
        return outputs


def _replay_graph(
    model: keras.Model, inputs: Mapping[str, Any], call_layer: Callable[..., Any]
) -> Any:
    """Returns the output of a functional model's graph on `inputs`, called by `call_layer`."""
    # A clone must have the inputs of its original, so the additional ones are passed through.
    additional = {name: keras.Input((None,), dtype="int32", name=name) for name in _PACKING_INPUTS}
    passed_through = [keras.layers.Identity()(each) for each in additional.values()]
    original = keras.Model({**model.input, **additional}, [model.output, *passed_through])
    clone = keras.models.clone_model(
        original, dict(inputs), clone_function=lambda layer: layer, call_function=call_layer
    )
    return clone.output[0]


def _check_examples_are_isolated(model: keras.Model, task: keras.Model) -> None:
    """A layer may mix positions in other ways, as linear attention does, so this is measured."""
    example = [5, 6, 7, 8]
    features = {
        "token_ids": [[1, 2, 3, 4, *example], [9, 9, 1, 3, *example], [*example, 0, 0, 0, 0]],
        "padding_mask": [[1] * 8, [1] * 8, [1] * 4 + [0] * 4],
        "segment_ids": [[0] * 4 + [1] * 4] * 3,
        "position_ids": [[0, 1, 2, 3] * 2] * 3,
    }
    logits = model({name: np.array(rows, "int32") for name, rows in features.items()})
    logits = np.asarray(keras.ops.convert_to_numpy(keras.ops.cast(logits, "float32")))
    packed, with_other_neighbour, alone = logits[0, 4:], logits[1, 4:], logits[2, :4]
    # Another position rounds differently, which shows in half precision.
    position_tolerance = 1e-3 if task.backbone.compute_dtype in ("float32", "float64") else 0.1
    for other, tolerance in ((with_other_neighbour, 1e-3), (alone, position_tolerance)):
        if np.linalg.norm(other - packed) > tolerance * np.linalg.norm(packed):
            reason = "an example's logits depend on its neighbour or its position despite the mask"
            raise _build_unsupported_error(task, reason)


def _build_unsupported_error(task: keras.Model, reason: str) -> ValueError:
    return ValueError(
        f"`build_packed_model` cannot keep the examples of {type(task).__name__} apart, as "
        f"{reason}. Train the task on unpacked examples: use `dataset.map(preprocessor)`, or "
        "`keras_tok.attach`, in place of `pack`."
    )
