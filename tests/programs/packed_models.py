"""Checks on the backend in KERAS_BACKEND that an example has the same loss alone and packed."""

import keras
import keras_hub
import numpy as np
import tensorflow as tf

import keras_tok
from tests.chat.templates import assistant, get_preprocessor, user
from tests.harness import run_eagerly

CONVERSATIONS = [[user(question), assistant("It is 42.")] for question in ("One?", "Two?", "Hm")]
BACKBONE_OPTIONS = {"num_layers": 2, "hidden_dim": 16, "intermediate_dim": 32}
GROUPED_HEADS = {"num_query_heads": 2, "num_key_value_heads": 1}


def build_tasks(vocabulary_size):
    models = keras_hub.models
    yield models.GPT2CausalLM(models.GPT2Backbone(vocabulary_size, num_heads=2, **BACKBONE_OPTIONS))
    yield models.Llama3CausalLM(
        models.Llama3Backbone(vocabulary_size, **BACKBONE_OPTIONS, **GROUPED_HEADS)
    )
    yield models.MistralCausalLM(
        models.MistralBackbone(vocabulary_size, **BACKBONE_OPTIONS, **GROUPED_HEADS)
    )
    yield models.QwenCausalLM(
        models.QwenBackbone(vocabulary_size, **BACKBONE_OPTIONS, **GROUPED_HEADS)
    )
    yield models.Qwen3CausalLM(
        models.Qwen3Backbone(vocabulary_size, head_dim=8, **BACKBONE_OPTIONS, **GROUPED_HEADS)
    )


def compute_example_losses(model, example):
    """Returns the summed loss of each example in the rows, in order."""
    features, labels, weights = keras.tree.map_structure(np.asarray, example)
    logits = model({name: features[name].astype("int32") for name in model.input})
    losses = np.asarray(keras.ops.sparse_categorical_crossentropy(labels, logits, True)) * weights
    segments = features.get("segment_ids", np.zeros_like(labels))
    return [
        row[row_segments == segment].sum()
        for row, row_segments in zip(losses, segments, strict=True)
        for segment in np.unique(row_segments)
    ]


def main():
    keras.utils.set_random_seed(0)
    chat = get_preprocessor("headers", 128)
    rows = chat.pack(tf.data.Dataset.from_tensor_slices(chat.render(CONVERSATIONS))).batch(9)
    (packed,) = rows
    with run_eagerly():
        unpacked = chat(CONVERSATIONS)
    assert len(packed[1]) == 1
    for task in build_tasks(chat.tokenizer.vocabulary_size()):
        # Initial weights are so small that attention would barely affect the loss.
        task.set_weights([np.random.normal(0, 0.4, weight.shape) for weight in task.get_weights()])
        task = keras_tok.attach(task, chat)
        task.compile(keras.optimizers.Adam(0.01), jit_compile=True)
        model = keras_tok.build_packed_model(task)
        assert task.jit_compile and model.jit_compile
        expected = compute_example_losses(task, unpacked)
        np.testing.assert_allclose(compute_example_losses(model, packed), expected, atol=1e-3)
        assert not np.allclose(compute_example_losses(task, packed), expected, atol=1e-2)
        print(type(task).__name__)
    model.fit(rows.repeat(3), verbose=0)
    assert sum(compute_example_losses(task, unpacked)) < sum(expected)
    if keras.backend.backend() != "tensorflow":  # The preprocessor is assigned without `attach`.
        task.preprocessor = keras_tok.CausalLMPreprocessor(chat.tokenizer)
        task.compile(jit_compile="auto")
        assert task.jit_compile


if __name__ == "__main__":
    main()
