"""`pack` on large input, and with checkpoints."""

import itertools

import pytest
import tensorflow as tf

import keras_tok
from keras_tok.ops.tasks.batching import batch_by_bytes
from tests.chat.templates import draw_conversations, get_preprocessor
from tests.harness import convert_to_python
from tests.preprocessors.small_vocabulary import build_dataset, build_tokenizer


@pytest.mark.parametrize(
    ("source", "split_examples"), [("texts", False), ("texts", True), ("chats", False)]
)
def test_iterator_resumes_exactly_from_a_checkpoint(source, split_examples, tmp_path):
    if source == "texts":
        preprocessor = keras_tok.CausalLMPreprocessor(build_tokenizer(), 8)
        dataset = build_dataset(["hot tea " * (index % 3) + "is" for index in range(700)])
    else:
        preprocessor = get_preprocessor("headers", 99)
        dataset = build_dataset(preprocessor.render(draw_conversations(400)))
    options = tf.data.Options()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    rows = preprocessor.pack(
        dataset.shuffle(50, seed=1, reshuffle_each_iteration=False), split_examples=split_examples
    )
    rows = rows.batch(20).with_options(options)
    # Creating an iterator optimizes the whole graph, so two are reused for all checkpoints.
    iterator, resumed = iter(rows), iter(rows)
    expected = convert_to_python(list(resumed))
    for start, end in itertools.pairwise([0, 0, 1, 14, len(expected) - 1]):
        batches = list(itertools.islice(iterator, end - start))
        assert convert_to_python(batches) == expected[start:end]
        path = tf.train.Checkpoint(iterator=iterator).save(tmp_path / "checkpoint")
        tf.train.Checkpoint(iterator=resumed).restore(path)
        assert convert_to_python(list(resumed)) == expected[end:]


def test_pack_accepts_more_text_than_the_byte_limit_of_one_call():
    text = "tea" + " " * 2_200_000
    dataset = tf.data.Dataset.from_tensors(text).repeat(70)
    rows = keras_tok.CausalLMPreprocessor(build_tokenizer(), 30).pack(dataset)
    assert sum(int(tf.reduce_sum(weights)) for _, _, weights in rows) == 70 * 2


def test_batches_keep_the_order_and_isolate_large_examples():
    byte_counts = [2**20, 2**20, 9 * 2**20, 1, 2]
    dataset = build_dataset(["a" * byte_count for byte_count in byte_counts], ["b"] * 5).batch(5)
    batches = batch_by_bytes(dataset, is_batched=True)
    actual = [convert_to_python(tf.strings.length(texts)) for texts, _ in batches]
    assert actual == [byte_counts[:2], byte_counts[2:3], byte_counts[3:]]
