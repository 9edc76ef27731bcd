"""Times tensorflow-text's fast tokenizers, whose ids are not exact, and `TextVectorization`."""

import keras
import tensorflow as tf
import tensorflow_text
import timing
from cases import PROTOS


def measure_case(clock, case, inputs, implementation):
    lines = inputs.get_lines(case.text)
    if case.task.startswith("vectorization"):
        return timing.time_vectorization(clock, case.task, keras.layers.TextVectorization, lines)
    if case.model == "BERT":
        vocabulary = inputs.get_path("BERT", "vocab.txt").read_text("utf-8").split("\n")[:-1]
        tokenizer = tensorflow_text.FastBertTokenizer(
            vocabulary, token_out_type=tf.int32, lower_case_nfd_strip_accents=True
        )
    else:
        proto = inputs.get_path(case.model, PROTOS[case.model]).read_bytes()
        tokenizer = tensorflow_text.FastSentencepieceTokenizer(proto)
    return timing.time_tokenizer_task(
        clock, case.task, lambda text: tokenizer.tokenize(tf.reshape(text, [-1])), lines
    )
