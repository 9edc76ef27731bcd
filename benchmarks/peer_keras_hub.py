"""Times keras-hub, on its TensorFlow path."""

import itertools
import statistics
import time

import keras
import keras_hub
import tensorflow as tf
import timing
from cases import KERAS_HUB, PROTOS

models, tokenizers = keras_hub.models, keras_hub.tokenizers
PREPROCESSORS = {
    ("text features", "BERT"): models.BertTextClassifierPreprocessor,
    ("pair features", "BERT"): models.BertTextClassifierPreprocessor,
    ("masked LM features", "BERT"): models.BertMaskedLMPreprocessor,
    ("text features", "RoBERTa"): models.RobertaTextClassifierPreprocessor,
    ("pair features", "RoBERTa"): models.RobertaTextClassifierPreprocessor,
    ("masked LM features", "RoBERTa"): models.RobertaMaskedLMPreprocessor,
    ("causal LM features", "GPT-2"): models.GPT2CausalLMPreprocessor,
}


def load_tokenizer(inputs, model, for_preprocessor):
    def get_path(name):
        return str(inputs.get_path(model, name))

    in_graph = {"_allow_python_workflow": False}
    if model == "BERT":
        layer_class = models.BertTokenizer if for_preprocessor else tokenizers.WordPieceTokenizer
        return layer_class(get_path("vocab.txt"), lowercase=True, strip_accents=True, **in_graph)
    if model in ("GPT-2", "RoBERTa"):
        model_class = models.GPT2Tokenizer if model == "GPT-2" else models.RobertaTokenizer
        layer_class = model_class if for_preprocessor else tokenizers.BytePairTokenizer
        return layer_class(get_path("vocab.json"), get_path("merges.txt"), **in_graph)
    return tokenizers.SentencePieceTokenizer(get_path(PROTOS.get(model, "")), **in_graph)


def measure_case(clock, case, inputs, implementation):
    if case.task == "load":
        return timing.time_first_call(clock, lambda: load_tokenizer(inputs, case.model, False))
    if case.task == "training step":
        return _time_training_step(clock, inputs, implementation)
    lines, layer_class = inputs.get_lines(case.text), PREPROCESSORS.get((case.task, case.model))
    tokenizer = load_tokenizer(inputs, case.model, for_preprocessor=layer_class is not None)
    if layer_class:
        return timing.time_preprocessor_task(
            clock, case.task, layer_class(tokenizer, sequence_length=512), lines
        )
    return timing.time_tokenizer_task(clock, case.task, tokenizer, lines)


def _time_training_step(clock, inputs, implementation):
    """Fits a small GPT-2 with XLA, with keras-hub's preprocessor or with an attached one."""
    shape = {"num_layers": 2, "num_heads": 4, "hidden_dim": 64, "intermediate_dim": 256}
    task = models.GPT2CausalLM(models.GPT2Backbone(50257, **shape))
    if implementation == KERAS_HUB:
        tokenizer = load_tokenizer(inputs, "GPT-2", for_preprocessor=True)
        task.preprocessor = models.GPT2CausalLMPreprocessor(tokenizer, sequence_length=64)
    else:
        import keras_tok

        tokenizer = keras_tok.from_pretrained(inputs.get_path("GPT-2"))
        keras_tok.attach(task, keras_tok.CausalLMPreprocessor(tokenizer, 64))
    task.compile(jit_compile=True)
    step_count, ends = 20, []
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
    )
    dataset = tf.data.Dataset.from_tensor_slices(
        inputs.get_lines("english")[: 4 * step_count]
    ).batch(4)
    task.fit(dataset.take(1), verbose=0, shuffle=False)
    clock.wait_for_start()
    task.fit(dataset, verbose=0, shuffle=False, callbacks=[timer])
    return {"seconds": statistics.median(b - a for a, b in itertools.pairwise(ends))}
