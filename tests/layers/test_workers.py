"""Pipelines run on the tf.data service, and resume from a checkpoint."""

import gc
import itertools

import keras
import pytest
import tensorflow as tf

import keras_tok
from examples import data_service
from tests import models
from tests.harness import convert_to_python, run_eagerly

TEXTS = models.ENGLISH[:200]


def compute_expected_records(tokenizer, texts):
    with run_eagerly():
        features = keras_tok.TextPreprocessor(tokenizer, 64)(texts)
    return list(enumerate(convert_to_python(features["token_ids"])))


def test_data_service_example_runs(capsys):
    data_service.main([])
    assert capsys.readouterr().out.splitlines() == [
        "500 records arrived, of 500.",
        "Each came once, with the ids of a local run: True",
        "Two workers masked one text 32 times, in 32 different ways.",
    ]


def test_workers_deliver_exactly_once_and_at_most_once_after_a_crash():
    keras.utils.set_random_seed(0)  # It must not make the workers sample the same masks.
    with data_service.LocalCluster() as cluster:
        ports = data_service.find_free_ports(2)
        cluster.start_workers(ports)

        def read_records(texts, tokenizer_type, seed=None):
            masker = keras_tok.MaskedLMPreprocessor(
                models.get_tiny_tokenizer(tokenizer_type), 64, seed=seed
            )
            batches = data_service.build_masked_batches(texts, masker)
            return data_service.generate_unmasked_records(
                data_service.distribute_dataset(batches, cluster)
            )

        for tokenizer_type, seed in zip(models.TOKENIZER_TYPES, (None, 1, None), strict=True):
            expected = compute_expected_records(models.get_tiny_tokenizer(tokenizer_type), TEXTS)
            assert sorted(read_records(TEXTS, tokenizer_type, seed)) == expected
        masker = keras_tok.MaskedLMPreprocessor(models.get_tiny_tokenizer("word_piece"), 128)
        assert data_service.count_distinct_masks(" ".join(TEXTS[:9]), masker, cluster) == (32, 32)

        texts = TEXTS * 10
        stream = read_records(texts, "word_piece")
        received = list(itertools.islice(stream, 200))
        cluster.workers[ports[0]].kill()
        cluster.start_workers(ports[:1])
        received += stream

    expected = dict(compute_expected_records(models.get_tiny_tokenizer("word_piece"), texts))
    assert len(dict(received)) == len(received)
    assert all(ids == expected[index] for index, ids in received)
    assert len(received) > len(texts) * 0.75  # Only the killed worker's records are lost.


def test_dataset_keeps_tables_of_deleted_tokenizer():
    tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", "tea"])
    iterator = iter(tf.data.Dataset.from_tensors("tea").repeat().map(tokenizer.tokenize))
    del tokenizer
    gc.collect()
    assert convert_to_python([next(iterator) for _ in range(50)]) == [[1]] * 50


def resume_from_checkpoint(dataset, new_dataset, directory):
    """Returns the elements of a run that resumes in `new_dataset`, and of one that continues."""
    options = tf.data.Options()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    iterator = iter(dataset.with_options(options))
    prefix = [next(iterator) for _ in range(3)]
    path = tf.train.Checkpoint(iterator=iterator).save(directory / "checkpoint")
    restored = iter(new_dataset.with_options(options))
    tf.train.Checkpoint(iterator=restored).restore(path).assert_consumed()
    return convert_to_python([*prefix, *restored]), convert_to_python([*prefix, *iterator])


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_pipeline_with_per_batch_seeds_resumes_exactly(tokenizer_type, tmp_path):
    def build_dataset(tokenizer):
        masker = keras_tok.MaskedLMPreprocessor(tokenizer, 64)
        batches = tf.data.Dataset.from_tensor_slices(TEXTS).batch(20).enumerate()
        return batches.map(lambda step, batch: masker(batch, seed=[7, step]), num_parallel_calls=2)

    tokenizers = (
        models.get_tiny_tokenizer(tokenizer_type),
        models.build_tiny_tokenizer(tokenizer_type),
    )
    resumed, uninterrupted = resume_from_checkpoint(*map(build_dataset, tokenizers), tmp_path)
    assert len(resumed) == len(TEXTS) // 20
    assert resumed == uninterrupted


@pytest.mark.parametrize("seed", [None, 1])
def test_pipeline_with_layer_seed_resumes_at_next_record(seed, tmp_path):
    def build_dataset():
        tokenizer = models.get_tiny_tokenizer("word_piece")
        masker = keras_tok.MaskedLMPreprocessor(tokenizer, 64, seed=seed)
        return data_service.build_masked_batches(TEXTS, masker)

    resumed, _ = resume_from_checkpoint(build_dataset(), build_dataset(), tmp_path)
    assert [index for indices, _ in resumed for index in indices] == list(range(len(TEXTS)))
