"""Times keras_tok."""

import functools
import importlib
import tempfile

import keras
import shards
import tensorflow as tf
import timing
from cases import ENTITY_LABELS, SAMPLING_ALPHA, SEPARATORS
from inputs import (
    BATCH_SIZE,
    build_conversation_batches,
    build_document_batches,
    build_question_batches,
    build_sentence_batches,
    generate_logits,
    split_batches,
)

import keras_tok

PREPROCESSORS = {
    "text features": keras_tok.TextPreprocessor,
    "pair features": keras_tok.PairPreprocessor,
    "masked LM features": keras_tok.MaskedLMPreprocessor,
    "causal LM features": keras_tok.CausalLMPreprocessor,
}
TRAINERS = {
    "WordPiece": keras_tok.WordPieceTokenizer,
    "byte-pair": keras_tok.BytePairTokenizer,
    "SentencePiece": keras_tok.SentencePieceTokenizer,
}


def load_tokenizer(inputs, model, **options):
    path = inputs.get_path(model)
    if path.suffix == ".tiktoken":
        return keras_tok.BytePairTokenizer.from_tiktoken(path, split_pattern=model, **options)
    if path.suffix == ".model":
        return keras_tok.SentencePieceTokenizer(path, **options)
    return keras_tok.from_pretrained(path, **options)


def measure_case(clock, case, inputs, implementation):
    task, lines = case.task, inputs.get_lines(case.text)
    if task == "load":
        return timing.time_first_call(clock, lambda: load_tokenizer(inputs, case.model))
    if task == "training step":  # It needs the keras-hub extra.
        return importlib.import_module("peer_keras_hub").measure_case(
            clock, case, inputs, implementation
        )
    if task.startswith(("train", "extend")):
        return _time_training(clock, case, inputs)
    if task.startswith("vectorization"):
        return timing.time_vectorization(clock, task, keras_tok.SubwordVectorization, lines)

    options = {"sampling_alpha": SAMPLING_ALPHA} if task == "sampling" else {}
    tokenizer = load_tokenizer(
        inputs,
        case.model,
        special_tokens_in_strings=task.startswith("special"),
        sequence_length=128 if task.endswith("into 128") else None,
        **options,
    )
    if task.startswith("stream step"):
        options = {"stop_strings": ["\nUser:", "\nSystem:"]} if task.endswith("strings") else {}
        ids = tokenizer(" ".join(lines[:20_000]))
        return timing.time_calls(clock, tokenizer.decode_stream(**options).step, ids)
    return _time_task(clock, task, tokenizer, lines)


def _time_training(clock, case, inputs):
    lines, held_out = inputs.split_training_lines(case.text)
    if case.task.startswith("extend"):
        extend = load_tokenizer(inputs, case.model).extend_vocabulary
        return {"seconds": clock.time_once(extend, lines, 4000)[0]}
    token_count = 16_000 if case.task == "train" else 4000
    seconds, tokenizer = clock.time_once(TRAINERS[case.model].train, lines, token_count)
    return {"seconds": seconds, "tokens": sum(map(len, tokenizer(held_out)))}


def _time_task(clock, task, tokenizer, lines):
    if task in PREPROCESSORS:
        return timing.time_preprocessor_task(
            clock, task, PREPROCESSORS[task](tokenizer, 512), lines
        )
    if task == "special token in each row":
        token = tokenizer.id_to_token(tokenizer.mask_token_id or tokenizer.end_token_id)
        lines = [line.replace(" ", f" {token} ", 1) if " " in line else token for line in lines]
        return timing.time_tokenizer_task(clock, "batches of 256", tokenizer, lines)
    if task == "offsets":
        return timing.time_dataset(clock, tokenizer.tokenize_with_offsets, split_batches(lines))
    if task == "exported model":
        return _time_export(clock, tokenizer, lines)
    if task.startswith("100 kB"):
        documents = split_batches(" ".join(lines), 100_000)
        # Their prefixes are too little text to time, so they are repeated.
        repeats = 1000 if task.endswith("into 128") else 1
        return timing.time_dataset(clock, tokenizer, split_batches(documents, 8), repeats=repeats)
    if task.startswith("chat"):
        return _time_chat(clock, task, keras_tok.ChatPreprocessor(tokenizer, 512), lines)
    if task.startswith("render"):
        return _time_render(clock, task, keras_tok.ChatPreprocessor(tokenizer), lines)
    if task == "sampling":
        sample = functools.partial(tokenizer, training=True)
        return timing.time_dataset(clock, sample, split_batches(lines))
    if task == "shards":
        return shards.time_shards(clock, tokenizer, lines)
    if task == "entities":
        return _time_entities(clock, tokenizer, lines)
    if task.startswith("chunks"):
        options = {"separators": SEPARATORS} if task.endswith("separators") else {}
        chunk = functools.partial(tokenizer.chunk, max_tokens=256, **options)
        return timing.time_dataset(clock, chunk, build_document_batches(lines))
    if task == "question answering":
        preprocessor = keras_tok.QuestionAnsweringPreprocessor(tokenizer)
        spans = tf.constant([[0, 5]] * BATCH_SIZE)
        return timing.time_dataset(
            clock,
            lambda *pair: preprocessor(pair, spans),
            build_question_batches(lines),
            lambda pair: tuple(map(tf.constant, pair)),
        )
    if task == "token labels":
        preprocessor = keras_tok.TokenClassificationPreprocessor(tokenizer, 128)
        return timing.time_dataset(
            clock,
            lambda words: preprocessor(words, tf.ones_like(words, tf.int32)),
            build_sentence_batches(lines),
            lambda batch: timing.build_ragged(batch, tf.string),
        )
    return timing.time_tokenizer_task(clock, task, tokenizer, lines)


def _time_entities(clock, tokenizer, lines):
    preprocessor = keras_tok.TextPreprocessor(
        tokenizer, 128, extra_features=["offsets", "word_ids"]
    )
    decoder, logits = keras_tok.EntityDecoder(ENTITY_LABELS), generate_logits((32, 128))
    return timing.time_dataset(
        clock,
        lambda texts, features: decoder(texts, features, logits),
        split_batches([line[:400] for line in lines[:20_000]], 32),
        lambda batch: (tf.constant(batch), preprocessor(tf.constant(batch))),
    )


def _time_chat(clock, task, preprocessor, lines):
    def convert_to_tensors(batch):
        return {key: tf.constant([[m[key] for m in c] for c in batch]) for key in batch[0][0]}

    batches = build_conversation_batches(lines)
    if task.endswith("render"):
        return timing.time_python_loop(
            clock, lambda batch: preprocessor(preprocessor.render(batch)), batches
        )
    return timing.time_dataset(clock, preprocessor, batches, convert_to_tensors)


def _time_render(clock, task, preprocessor, lines):
    if task == "render 3 MB":
        batches = build_conversation_batches(
            split_batches(" ".join(lines * 2), 750_000), batch_size=1
        )
    elif task == "render 1,000 messages":
        batches = build_conversation_batches(lines, message_count=1000, batch_size=1)
    else:
        batches = build_conversation_batches(lines)
    return timing.time_python_loop(clock, preprocessor.render, batches)


def _time_export(clock, tokenizer, lines):
    text = keras.Input((), dtype="string")
    with tempfile.TemporaryDirectory() as directory:
        keras.Model(text, tokenizer(text)).export(directory, verbose=False)
        exported = tf.saved_model.load(directory)
    return timing.time_dataset(clock, lambda batch: exported.serve(batch), split_batches(lines))
