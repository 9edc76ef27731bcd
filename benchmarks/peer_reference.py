"""Times `tokenizers` 0.23, the last with offsets, and transformers and semchunk on top of it."""

import itertools
import types

import numpy as np
import semchunk
import tensorflow as tf
import timing
import transformers
from cases import ENTITY_LABELS, SAMPLING_ALPHA
from inputs import (
    build_conversation_batches,
    build_document_batches,
    build_question_batches,
    build_sentence_batches,
    generate_logits,
)
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers


def measure_case(clock, case, inputs, implementation):
    if case.task == "train":
        return _time_training(clock, case.model, *inputs.split_training_lines(case.text))
    path, lines = inputs.get_path(case.model), inputs.get_lines(case.text)
    if case.task.startswith("chat"):
        return _time_chats(clock, transformers.AutoTokenizer.from_pretrained(path), lines)
    if case.task == "entities":
        return _time_entities(clock, transformers.AutoTokenizer.from_pretrained(path), lines)
    path = str(path / "tokenizer.json" if path.is_dir() else path)
    if case.task == "load":
        return {"seconds": clock.time_once(_load_and_call, path)[0]}
    tasks = {
        "batches of 256": _time_batches,
        "sampling": _time_dropout,
        "chunks": _time_chunks,
        "chunks with separators": _time_chunks,
        "question answering": _time_questions,
        "token labels": _time_token_labels,
    }
    return tasks[case.task](clock, Tokenizer.from_file(path), lines)


def _load_and_call(path):
    tokenizer = Tokenizer.from_file(path)
    tokenizer.decode(tokenizer.encode("Tea").ids)


def _time_batches(clock, tokenizer, lines):
    def encode(batch):
        texts = [text.decode() for text in batch]
        rows = [row.ids for row in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        return np.fromiter(itertools.chain.from_iterable(rows), np.int32), list(map(len, rows))

    return timing.time_tokenizer_task(clock, "batches of 256", timing.wrap_in_graph(encode), lines)


def _time_dropout(clock, tokenizer, lines):
    tokenizer.model.dropout = SAMPLING_ALPHA
    return _time_batches(clock, tokenizer, lines)


def _time_entities(clock, tokenizer, lines):
    """Times the pipeline's steps after the softmax. Creating a pipeline would need a model."""
    from transformers.pipelines import token_classification

    pipeline = object.__new__(token_classification.TokenClassificationPipeline)
    config = types.SimpleNamespace(id2label=dict(enumerate(ENTITY_LABELS)))
    pipeline.tokenizer, pipeline.model = tokenizer, types.SimpleNamespace(config=config)
    strategy = token_classification.AggregationStrategy.FIRST
    texts = [line[:400] for line in lines[:5000]]
    options = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
    encodings = {
        text: tokenizer(text, truncation=True, max_length=128, **options) for text in texts
    }
    scores = tf.nn.softmax(generate_logits((128,))).numpy()

    def decode_entities(text):
        encoding = encodings[text]
        ids, offsets = encoding["input_ids"], encoding["offset_mapping"]
        special_mask = encoding["special_tokens_mask"]
        tokens = pipeline.gather_pre_entities(
            text, ids, scores[: len(ids)], offsets, special_mask, strategy
        )
        return pipeline.aggregate(tokens, strategy)

    return timing.time_python_loop(clock, decode_entities, texts)


def _time_chats(clock, tokenizer, lines):
    options = {"padding": "max_length", "truncation": True, "max_length": 512}
    return timing.time_python_loop(
        clock,
        lambda batch: tokenizer.apply_chat_template(batch, return_tensors="np", **options),
        build_conversation_batches(lines),
    )


def _time_chunks(clock, tokenizer, lines):
    chunker = semchunk.chunkerify(tokenizer, 256)
    return timing.time_python_loop(
        clock, lambda b: chunker(b, offsets=True), build_document_batches(lines)
    )


def _convert_to_arrays(encodings, *extra_columns):
    columns = zip(*((e.ids, e.type_ids, e.attention_mask) for e in encodings), strict=True)
    return [np.array(column, np.int32) for column in (*columns, *extra_columns)]


def _time_questions(clock, tokenizer, lines):
    tokenizer.enable_truncation(384, stride=128, strategy="only_second")
    tokenizer.enable_padding(length=384)

    def prepare(questions, contexts):
        pairs = [(q.decode(), c.decode()) for q, c in zip(questions, contexts, strict=True)]
        windows = [w for e in tokenizer.encode_batch(pairs) for w in (e, *e.overflowing)]
        positions = [[window.char_to_token(c, 1) or 0 for c in (0, 4)] for window in windows]
        return _convert_to_arrays(windows, [window.offsets for window in windows], positions)

    return timing.time_dataset(
        clock,
        lambda *pair: tuple(tf.numpy_function(prepare, pair, [tf.int32] * 5)),
        build_question_batches(lines),
        lambda pair: tuple(map(tf.constant, pair)),
    )


def _time_token_labels(clock, tokenizer, lines):
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding(length=128)

    def prepare(words, row_splits):
        words = [word.decode() for word in words]
        sentences = [words[start:end] for start, end in itertools.pairwise(row_splits)]
        encodings = tokenizer.encode_batch(sentences, is_pretokenized=True)
        word_ids = np.nan_to_num(np.array([e.word_ids for e in encodings], float), nan=-1)
        is_first = (word_ids >= 0) & (np.diff(word_ids, prepend=-1) != 0)
        labels = np.ones(len(words) + 1)[row_splits[:-1, None] + word_ids.astype(int)]
        return _convert_to_arrays(encodings, labels * is_first, is_first)

    return timing.time_dataset(
        clock,
        lambda words: tuple(
            tf.numpy_function(prepare, [words.values, words.row_splits], [tf.int32] * 5)
        ),
        build_sentence_batches(lines),
        lambda batch: timing.build_ragged(batch, tf.string),
    )


def _time_training(clock, model_type, lines, held_out):
    options = {"vocab_size": 16_000, "show_progress": False}
    options["special_tokens"] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    if model_type == "WordPiece":
        tokenizer, trainer = Tokenizer(models.WordPiece()), trainers.WordPieceTrainer(**options)
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer, trainer = (
            Tokenizer(models.BPE()),
            trainers.BpeTrainer(initial_alphabet=alphabet, **options),
        )
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    seconds, _ = clock.time_once(tokenizer.train_from_iterator, lines, trainer)
    return {"seconds": seconds, "tokens": sum(map(len, tokenizer.encode_batch(held_out)))}
