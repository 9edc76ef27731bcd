"""Puts a preprocessor into a keras-hub task."""

import functools
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_tok.layers.tensors import convert_to_tensor, flatten_rows, is_text
from keras_tok.layers.tracing import disable_autograph
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.preprocessors.chat import ChatPreprocessor
from keras_tok.preprocessors.common.base import Preprocessor
from keras_tok.preprocessors.masked_lm import MaskedLMPreprocessor
from keras_tok.preprocessors.preference import PreferencePreprocessor
from keras_tok.preprocessors.span_corruption import SpanCorruptionPreprocessor
from keras_tok.tokenizers.base import Tokenizer

_PACKED_ROWS_MESSAGE = (
    "Received packed rows, but a keras-hub task takes no mask that keeps their examples apart, so "
    "each would attend to its neighbours. Train `keras_tok.build_packed_model(task)` on these "
    "rows; it shares the task's weights."
)
# `generate` reads only `end_token_id` and `end_token2_id` from a preprocessor's tokenizer.
_MAX_TOKENIZER_STOP_IDS = 2


def attach[Task](task: Task, preprocessor: Preprocessor) -> Task:
    """Makes `fit`, `evaluate`, `predict` and `generate` of a keras-hub task take strings.

    The task gets a copy of the preprocessor that returns just the features that the task has
    inputs for, and that pads on the right, as keras-hub's models expect. `generate` stops at the
    end token and at the preprocessor's `stop_token_ids`.

    Returns:
        The same task, with the copy as its `preprocessor`.

    Raises:
        TypeError: If the arguments are not a keras-hub task and a keras_tok preprocessor.
        ValueError: If the task has an input that the preprocessor cannot return.
    """
    import keras_hub

    if isinstance(preprocessor, _define_attached_class()):
        preprocessor = preprocessor.inner
    if not (isinstance(task, keras_hub.models.Task) and isinstance(preprocessor, Preprocessor)):
        raise TypeError(
            f"Received a {type(task).__name__} and a {type(preprocessor).__name__}. Expected a "
            "keras-hub task, such as `GPT2CausalLM`, and a keras_tok preprocessor."
        )
    if isinstance(preprocessor, PreferencePreprocessor):
        raise TypeError(
            f"Received a PreferencePreprocessor, but a {type(task).__name__} takes one row for "
            "each example, not two. Map it over the dataset, and train with a loss that compares "
            "the rows."
        )
    inputs = list(task.input) if isinstance(task.input, Mapping) else ["an unnamed input"]
    if missing := [name for name in inputs if name not in preprocessor._available_features]:
        raise ValueError(
            f"{type(task).__name__} takes {', '.join(missing)}, which "
            f"{type(preprocessor).__name__} does not return. Use the preprocessor for that task."
        )
    config = preprocessor.get_config() | {"features": inputs, "padding_side": "right"}
    for option in ("extra_features", "prompt_padding_side", "prompt_padding_id"):
        config.pop(option, None)
    attached = task.preprocessor = _define_attached_class()(type(preprocessor).from_config(config))
    if isinstance(task, keras_hub.models.CausalLM) and not attached.has_all_stop_ids:
        _bind_stop_token_ids(task)
        attached.has_all_stop_ids = True
    if isinstance(task, keras_hub.models.CausalLM) and hasattr(task, "export_to_transformers"):
        task.export_to_transformers = functools.partial(_export_to_transformers, task)
    return task


def _list_stop_token_ids(preprocessor: Preprocessor) -> list[int]:
    end_id = preprocessor._output_tokenizer.end_token_id
    ids = [end_id, *getattr(preprocessor, "stop_token_ids", ())]
    return list(dict.fromkeys(token_id for token_id in ids if token_id is not None))


def _bind_stop_token_ids(task: Any) -> None:
    """Makes all stop ids the default of this task's `generate`."""
    generate = type(task).generate

    @functools.wraps(generate)
    def generate_with_stop_ids(
        inputs: Any, max_length: Any = None, stop_token_ids: Any = "auto", *args: Any, **kwargs: Any
    ) -> Any:
        is_attached = isinstance(task.preprocessor, _define_attached_class())
        if is_attached and isinstance(stop_token_ids, str) and stop_token_ids == "auto":
            stop_token_ids = tuple(_list_stop_token_ids(task.preprocessor.inner))
        return generate(task, inputs, max_length, stop_token_ids, *args, **kwargs)

    task.generate = generate_with_stop_ids


def _export_to_transformers(task: Any, path: str) -> None:
    """keras-hub exports only its own classes of tokenizer, so this one is saved separately."""
    preprocessor, export = task.preprocessor, type(task).export_to_transformers
    if not isinstance(preprocessor, _define_attached_class()):
        export(task, path)
        return
    try:
        task.preprocessor = None
        export(task, path)
    finally:
        task.preprocessor = preprocessor
    preprocessor.tokenizer.save_pretrained(path)
    config = {"bos_token_id": preprocessor.tokenizer.start_token_id}
    config["eos_token_id"] = _list_stop_token_ids(preprocessor.inner)
    Path(path, "generation_config.json").write_text(json.dumps(config), "utf-8")


def _split_pairs(x: Any) -> Any:
    """keras-hub passes pairs as one tensor, or through Grain as a list of lists.

    A task has no other use for that shape.
    """
    if isinstance(x, list) and all(isinstance(row, list) and len(row) == 2 for row in x):
        return list(map(tuple, x)) if is_text(x) else x
    if isinstance(x, tf.Tensor) and x.dtype == tf.string and x.shape[1:] == [2]:
        return x[:, 0], x[:, 1]
    return x


def _check_rows_are_not_packed(
    features: Mapping[str, Any], sample_weight: Any, is_chat: bool
) -> Any:
    """Returns `sample_weight`, unless a row holds several examples that have prompts.

    Plain text has weight on every token but an example's last, and may be joined.
    """
    if "position_ids" not in features or "segment_ids" not in features:
        return sample_weight
    if is_chat and sample_weight is None:
        raise ValueError(_PACKED_ROWS_MESSAGE)
    if sample_weight is None:
        return None
    segments, positions, weights = (
        flatten_rows(convert_to_tensor(each))[0].to_tensor()
        for each in (features["segment_ids"], features["position_ids"], sample_weight)
    )
    has_prompt = tf.reduce_any((positions[:, 1:] > 0) & tf.equal(weights[:, :-1], 0), 1)
    is_packed = tf.reduce_any(segments > 0, 1) & (has_prompt | is_chat)
    if tf.executing_eagerly() and tf.reduce_any(is_packed):
        raise ValueError(_PACKED_ROWS_MESSAGE)
    if tf.executing_eagerly():
        return sample_weight
    return assert_condition(sample_weight, ~tf.reduce_any(is_packed), _PACKED_ROWS_MESSAGE)


@keras.saving.register_keras_serializable("keras_tok", "AttachedPreprocessor")
class _AttachedPreprocessorLoader:
    """Lets a saved task load after `import keras_tok`, before the class below is defined."""

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError

    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        return _define_attached_class().from_config(config)


@functools.cache
def _define_attached_class() -> Any:
    import keras_hub

    @keras.saving.register_keras_serializable("keras_tok")
    class AttachedPreprocessor(keras_hub.models.Preprocessor):
        """keras-hub passes labels and weights only to and from its own class of preprocessor."""

        def __init__(self, inner: Preprocessor, **kwargs: Any) -> None:
            super().__init__(**kwargs)
            # Keras disables XLA for a model with any sublayer that lacks it, although a task's
            # preprocessor runs outside its graph. Keras does not look into a `tf.Module`, and
            # an export does.
            parts = tf.Module()
            parts.inner, parts.tokenizer = inner, inner.tokenizer
            try:
                stop_ids = _list_stop_token_ids(inner)
            except ValueError:  # Training needs none, so the error is left to `generate`.
                stop_ids = None
            if stop_ids and stop_ids[1:]:
                parts.tokenizer = inner.tokenizer.with_added_tokens([])
                parts.tokenizer.end_token2_id = stop_ids[1]
            self.has_all_stop_ids = (
                stop_ids is not None
                and len(stop_ids) <= _MAX_TOKENIZER_STOP_IDS
                and stop_ids[:1] == [inner.tokenizer.end_token_id]
            )
            self._parts, self.built = parts, True

        @property
        def inner(self) -> Preprocessor:
            return self._parts.inner

        @property
        def tokenizer(self) -> Tokenizer:
            return self._parts.tokenizer

        @disable_autograph
        def __call__(self, x: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
            inner = self.inner
            if not (isinstance(x, Mapping) and all(name in x for name in inner.features)):
                return inner(_split_pairs(x), y=y, sample_weight=sample_weight, **options)
            # These are features already, as from `pack`.
            is_chat = isinstance(inner, ChatPreprocessor)
            sample_weight = _check_rows_are_not_packed(x, sample_weight, is_chat)
            features = {name: x[name] for name in inner.features}
            return keras.utils.pack_x_y_sample_weight(features, y, sample_weight)

        call = __call__

        def generate_preprocess(self, *args: Any, **kwargs: Any) -> Any:
            if not self.has_all_stop_ids and tf.executing_eagerly():
                warnings.warn(
                    f"This model stops at the ids {_list_stop_token_ids(self.inner)}, but a loaded "
                    "keras-hub task knows only two, those of `tokenizer`. Call "
                    "`keras_tok.attach(task, task.preprocessor)` after loading it.",
                    stacklevel=2,
                )
            return self.inner.generate_preprocess(*args, **kwargs)

        def pack(self, dataset: tf.data.Dataset, **options: Any) -> tf.data.Dataset:
            """Rows for next-token prediction have all features, for `build_packed_model`."""
            if isinstance(self.inner, MaskedLMPreprocessor | SpanCorruptionPreprocessor):
                return self.inner.pack(dataset, **options)
            config = self.inner.get_config() | {"features": None}
            return type(self.inner).from_config(config).pack(dataset, **options)

        def __setattr__(self, name: str, value: Any) -> None:
            if "_parts" in vars(self) and name in self.inner._get_options():
                setattr(self.inner, name, value)
            else:
                super().__setattr__(name, value)

        def __getattr__(self, name: str) -> Any:
            """Options, and methods such as `generate_postprocess`, are the inner layer's."""
            if name.startswith("_") or "_parts" not in vars(self):
                return super().__getattribute__(name)
            return getattr(self.inner, name)

        def get_config(self) -> dict[str, Any]:
            return {"name": self.name, "inner": self.inner}

        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Any:
            inner = config["inner"]
            if isinstance(inner, dict):
                inner = keras.saving.deserialize_keras_object(inner)
            return cls(inner, name=config["name"])

    return AttachedPreprocessor
