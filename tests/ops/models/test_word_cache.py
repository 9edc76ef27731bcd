"""The word cache never affects results, other tokenizers or saved files."""

import concurrent.futures
import gc
import pickle
import zipfile

import keras
import pytest
import tensorflow as tf

import keras_tok
from keras_tok.ops.core.arrays import compute_row_splits
from keras_tok.ops.models import word_cache
from tests import models
from tests.texts import generate_random_texts

pytestmark = pytest.mark.colab


class CachedByteEncoder:
    """A `WordCache` in front of a model that encodes each word as its bytes."""

    def __init__(self):
        self.owner = tf.constant([0])
        self.cache = word_cache.WordCache(self.owner)

    def find_misses(self, *words):
        """Encodes `words`, checks their ids, and returns the words that the model received."""
        misses = []

        def encode_bytes(missed_words):
            misses.extend(word.decode() for word in missed_words.numpy())
            ids = tf.io.decode_raw(tf.strings.reduce_join(missed_words), tf.uint8)
            return tf.cast(ids, tf.int32), compute_row_splits(tf.strings.length(missed_words))

        rows = tf.RaggedTensor.from_row_splits(*self.cache(tf.constant(words), encode_bytes))
        assert rows.to_list() == [list(word.encode()) for word in words]
        return misses


def test_word_with_at_most_max_ids_is_encoded_once():
    encoder, longest = CachedByteEncoder(), "x" * word_cache.MAX_IDS
    words = ["", "tea", longest, longest + "y"]
    assert encoder.find_misses(*words) == words
    assert encoder.find_misses("hot", *words) == ["hot", longest + "y"]
    assert encoder.find_misses("tea", "hot") == []


def test_word_over_max_word_bytes_is_not_cached(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_WORD_BYTES", 3)
    encoder = CachedByteEncoder()
    encoder.find_misses("tea", "teas")
    assert encoder.find_misses("tea", "teas") == ["teas"]


def test_full_cache_stops_growing(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_WORDS", 3)
    encoder = CachedByteEncoder()
    encoder.find_misses("a", "b")
    assert encoder.find_misses("c", "d") == ["c", "d"]
    assert encoder.find_misses("e", "d", "c", "b", "a") == ["e", "d"]
    assert encoder.find_misses("e", "d") == ["e", "d"]


def test_cache_is_freed_with_its_owner():
    encoder = CachedByteEncoder()
    encoder.find_misses("tea")
    del encoder.owner
    gc.collect()
    assert encoder.find_misses("tea") == ["tea"]


def test_cache_released_inside_a_graph_is_freed_with_the_next_cache():
    first, second = CachedByteEncoder(), CachedByteEncoder()
    first.find_misses("tea")
    with tf.Graph().as_default():
        del first.owner
    del second.owner
    assert first.find_misses("tea") == ["tea"]


@pytest.mark.hub
def test_concurrent_calls_match_the_reference_on_hits_and_misses():
    tokenizer = keras_tok.from_pretrained(models.HUB_IDS["gpt2"])
    batches = [generate_random_texts(40, seed=seed % 50) for seed in range(200)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(tokenizer, batches))
    reference = models.load_reference("gpt2")
    assert results == [[row.ids for row in reference.encode_batch(batch)] for batch in batches]


def test_two_tokenizers_in_one_export_share_no_words_and_no_merges(tmp_path):
    first = keras_tok.BytePairTokenizer(["a", "b", "c", "ab"], ["a b"], sequence_length=2)
    second = keras_tok.BytePairTokenizer(["a", "b", "c", "bc"], ["b c"], sequence_length=2)
    text = keras.Input((), dtype="string")
    keras.Model(text, [first(text), second(text)]).export(tmp_path, verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    for _ in range(2):
        results = served.serve(tf.constant(["abc"]))
        assert [ids.numpy().tolist() for ids in results] == [[[3, 2]], [[0, 3]]]


def test_saved_files_contain_no_cached_word(tmp_path):
    secret, tokenizer = b"zqxjkvw", models.build_tiny_tokenizer("byte_pair", sequence_length=8)
    text = keras.Input((), dtype="string")
    model = keras.Model(text, tokenizer(text))
    model.predict(tf.constant([secret]), verbose=0)

    model.export(tmp_path / "export", verbose=False)
    served = tf.saved_model.load(str(tmp_path / "export"))
    served.serve(tf.constant([secret]))
    tf.saved_model.save(served, str(tmp_path / "resaved"))
    model.save(tmp_path / "model.keras")
    zipfile.ZipFile(tmp_path / "model.keras").extractall(tmp_path / "unzipped")
    tf.train.Checkpoint(model=model).save(tmp_path / "checkpoint")
    dataset = tf.data.Dataset.from_tensors(["tea"]).map(tokenizer)
    dataset_graph = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset)
    )

    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(
        secret in data for data in [*files, pickle.dumps(tokenizer), dataset_graph.numpy()]
    )
