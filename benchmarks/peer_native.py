"""Times the native libraries inside `tf.numpy_function`, each by its fastest batch call."""

import io
import itertools

import gigatoken
import numpy as np
import sentencepiece
import timing
import tokenizers
import tokie
from cases import PROTOS, SAMPLING_ALPHA


def _decode_texts(batch):
    return [text.decode() for text in batch]


def _load_tokenizers(path):
    tokenizer = tokenizers.Tokenizer.from_file(str(path)).compile()

    def encode(batch):
        rows = [
            row.ids
            for row in tokenizer.encode_batch(_decode_texts(batch), add_special_tokens=False)
        ]
        return np.fromiter(itertools.chain.from_iterable(rows), np.int32), list(map(len, rows))

    return encode


def _load_tokie(path):
    tokenizer = tokie.Tokenizer.open(str(path))

    def encode(batch):
        ids, ends = tokenizer.batch(_decode_texts(batch))
        return ids, np.diff(ends.astype(np.int64), prepend=0)

    return encode


def _load_gigatoken(path):
    tokenizer = gigatoken.Tokenizer.from_json(path.read_text("utf-8"))

    def encode(batch):
        layout = tokenizer.encode_batch(list(batch)).layout
        return layout.content.data, np.diff(layout.offsets.data)

    return encode


def _load_sentencepiece(path, **options):
    processor = sentencepiece.SentencePieceProcessor(model_file=str(path))

    def encode(batch):
        rows = processor.encode(list(batch), return_type="numpy", num_threads=1, **options)
        return np.concatenate(rows), list(map(len, rows))

    return encode


LOADERS = {
    "tokenizers 1.x": _load_tokenizers,
    "tokie": _load_tokie,
    "gigatoken": _load_gigatoken,
    "sentencepiece": _load_sentencepiece,
}


def measure_case(clock, case, inputs, implementation):
    if case.task == "train":
        return _time_training(clock, *inputs.split_training_lines(case.text))
    if case.task == "sampling":
        path = inputs.get_path(case.model, PROTOS[case.model])
        sample = _load_sentencepiece(
            path, enable_sampling=True, alpha=SAMPLING_ALPHA, nbest_size=-1
        )
        lines = inputs.get_lines(case.text)
        return timing.time_tokenizer_task(
            clock, "batches of 256", timing.wrap_in_graph(sample), lines
        )
    name = PROTOS[case.model] if implementation == "sentencepiece" else "tokenizer.json"
    tokenize = timing.wrap_in_graph(LOADERS[implementation](inputs.get_path(case.model, name)))
    return timing.time_tokenizer_task(clock, case.task, tokenize, inputs.get_lines(case.text))


def _time_training(clock, lines, held_out):
    proto = io.BytesIO()
    seconds, _ = clock.time_once(
        lambda: sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=proto,
            vocab_size=16_000,
            character_coverage=1.0,
            max_sentence_length=2**20,  # By default it would skip the long lines.
            minloglevel=2,
        )
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    return {"seconds": seconds, "tokens": sum(map(len, processor.encode(held_out)))}
