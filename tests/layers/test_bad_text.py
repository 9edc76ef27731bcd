"""Malformed text never crashes a layer or affects another row, and non-text input raises."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_tok
from tests import models, public_layers
from tests.harness import convert_to_python

TEXT_LAYERS = [name for name in public_layers.CLASS_NAMES if name != "MaskGenerator"]
MALFORMED_BYTES = [
    *(
        b"",
        b"\0",
        b"a\0b c",
        b" ",
        b"\xff",
        b"\xfe\xfd\xfc\xfb",
        b"\xff\0\0\0",
        b"\x80",
        b"\xc0\x80",
    ),
    *(
        b"\xe6\x9d",
        b"\xb1 rest of a character",
        b"\xf0\x9f\x98",
        b"\xed\xa0\x80",
        b"\xf4\x90\x80\x80",
    ),
    *(b"\xcc\x81 starts with a mark", b"\xef\xbb\xbfa", b"\xf4\x8f\xbf\xbf", b"[MA", b"SK]", b"'s"),
]


@functools.cache
def get_layer(name):
    return public_layers.build_layer(name)[0]


def call_layer(name, texts):
    """Calls any layer on an array of texts, used as both texts of a pair or as single words."""
    layer = get_layer(name)
    if name == "TokenClassificationPreprocessor":
        return layer(texts[..., None])
    if name == "QuestionAnsweringPreprocessor":
        return layer((np.full_like(texts, "what"), texts))
    if name == "PreferencePreprocessor":
        return layer((texts, texts, texts))
    if name == "Seq2SeqPreprocessor":
        return layer(texts, texts)
    if name == "ChatPreprocessor":
        return layer({"role": np.full_like(texts, "user")[..., None], "content": texts[..., None]})
    return layer((texts, texts) if name == "PairPreprocessor" else texts)


def generate_malformed_rows(count):
    generator = random.Random(0)
    parts = [*MALFORMED_BYTES, b"the", b" value", "é東😀".encode(), b"<mask>", b"[MASK]"]
    return MALFORMED_BYTES + [b"".join(generator.choices(parts, k=4)) for _ in range(count)]


@pytest.mark.colab
@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_invalid_utf8_is_replaced_as_in_python_within_its_row(tokenizer_type):
    tokenizer, rows = models.get_tiny_tokenizer(tokenizer_type), generate_malformed_rows(100)
    tokenize = functools.partial(tokenizer.tokenize_with_offsets, special_tokens_in_strings=True)
    row_results = [tokenize([row.decode(errors="replace")]) for row in rows]
    batch_result = tokenize(rows)
    assert list(batch_result) == [
        [result[index][0] for result in row_results] for index in range(3)
    ]


@pytest.mark.usefixtures("eager_execution")
def test_byte_pair_decodes_malformed_bytes_to_valid_text():
    tokenizer, rows = models.get_tiny_tokenizer("byte_pair"), generate_malformed_rows(100)
    assert tokenizer.detokenize(tokenizer(rows)) == [row.decode(errors="replace") for row in rows]
    assert tokenizer.detokenize(tokenizer("a\ud800b")) == "a\ufffdb"


# Span corruption samples different spans for each row.
@pytest.mark.parametrize("name", [n for n in TEXT_LAYERS if n != "SpanCorruptionPreprocessor"])
def test_malformed_rows_do_not_affect_other_rows(name):
    def compute_token_ids(texts):
        result = call_layer(name, np.array(texts, object))
        features = result[0] if isinstance(result, tuple) else result
        is_dict = isinstance(features, dict)
        return convert_to_python(
            features.get("token_ids", features.get("encoder_token_ids")) if is_dict else features
        )

    rows = [row for malformed in MALFORMED_BYTES for row in (malformed, b"the value")]
    assert compute_token_ids(rows) == [ids for row in rows for ids in compute_token_ids([row])]


@pytest.mark.parametrize("name", TEXT_LAYERS)
def test_empty_batch_returns_empty_outputs(name):
    result = call_layer(name, np.array([], object))
    assert all(len(tensor) == 0 for tensor in tf.nest.flatten(result))


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_empty_axes_keep_their_shape(tokenizer_type):
    tokenizer = models.get_tiny_tokenizer(tokenizer_type)
    for empty in ([], [[], []]):
        assert tokenizer(empty) == empty
        assert tokenizer.tokenize_with_offsets(empty) == (empty,) * 3
    assert convert_to_python(tokenizer("")) == []
    assert convert_to_python(tokenizer(tf.zeros([2, 0], tf.string))) == [[], []]
    assert convert_to_python(tokenizer(tf.zeros([0, 2], tf.string))) == []
    assert tokenizer([[], ["", "the"]]) == [[], [[], *tokenizer(["the"])]]
    assert tokenizer.detokenize([]) == ""
    assert tokenizer.detokenize([[], []]) == ["", ""]
    assert tokenizer.detokenize(np.zeros((0, 3), np.int32)) == []


def test_preprocessors_keep_empty_inner_axes():
    empty = tf.zeros([2, 0], tf.string)
    assert get_layer("WordPieceTokenizer")(empty).shape == (2, 0, 9)
    assert get_layer("TextPreprocessor")(empty)["token_ids"].shape == (2, 0, 12)
    assert get_layer("PairPreprocessor")((empty, empty))["token_ids"].shape == (2, 0, 12)
    for name in ("MaskedLMPreprocessor", "CausalLMPreprocessor"):
        assert get_layer(name)(empty)[0]["token_ids"].shape == (2, 0, 12)
    assert get_layer("TokenClassificationPreprocessor")(empty)["token_ids"].shape == (2, 8)
    for shape in ((0, 4), (2, 0)):
        assert get_layer("MaskGenerator")(np.zeros(shape, np.int32))[0]["token_ids"].shape == shape


@pytest.mark.parametrize(
    ("value", "pattern"),
    [
        (None, "None"),
        (["a", None], "None"),
        ([["a"], None], "None"),
        (pd.Series(["a", None]), "None|nan"),
        (pd.Series(["a", np.nan], dtype=object), "nan"),
        (pd.Series(["a", None], dtype="string"), "NA"),
        (pd.Series(["a", None], dtype="category"), "nan"),
        (["a", 7], "7"),
        (np.array([1.5]), "1.5"),
        (tf.constant([7]), "int32"),
        ([tf.constant("a"), None], "None"),
        ({"text": "a"}, "dict"),
        ((text for text in "ab"), "generator"),
    ],
)
def test_non_text_input_raises_and_names_the_value(value, pattern):
    for name in ("BytePairTokenizer", "TextPreprocessor", "MaskedLMPreprocessor"):
        with pytest.raises(TypeError, match=f"Expected text, but received .*({pattern})"):
            get_layer(name)(value)


def test_integer_dataset_raises():
    with pytest.raises(TypeError, match="Expected text, but received a tensor of int64"):
        tf.data.Dataset.range(3).map(get_layer("TextPreprocessor"))


@pytest.mark.parametrize("tokenizer_type", models.TOKENIZER_TYPES)
def test_concurrent_calls_match_sequential_calls(tokenizer_type):
    def round_trip(tokenizer, index):
        texts = [*models.ENGLISH[index * 3 : index * 3 + index % 5], "a [MASK] <mask>"]
        ids = tokenizer.tokenize(texts, special_tokens_in_strings=bool(index % 2))
        return ids, tokenizer.detokenize(ids, skip_special_tokens=index % 4 == 1)

    # It has no graphs yet, so the threads also race to trace them.
    untraced = models.build_tiny_tokenizer(tokenizer_type)
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(functools.partial(round_trip, untraced), range(160)))
    assert results == [
        round_trip(models.get_tiny_tokenizer(tokenizer_type), index) for index in range(160)
    ]


def test_seeded_masker_samples_same_masks_concurrently():
    def collect_masks(map_function):
        masker = keras_tok.MaskedLMPreprocessor(models.get_tiny_tokenizer("word_piece"), 64, seed=1)
        results = map_function(masker, [models.ENGLISH[:4]] * 64)
        return sorted(convert_to_python(features["token_ids"]) for features, _, _ in results)

    with ThreadPoolExecutor(8) as executor:
        assert collect_masks(executor.map) == collect_masks(map)


def test_string_as_flag_raises():
    tokenizer = models.get_tiny_tokenizer("word_piece")
    with pytest.raises(ValueError, match="special_tokens_in_strings='false'"):
        tokenizer.tokenize("[MASK]", special_tokens_in_strings="false")
    with pytest.raises(ValueError, match="whole_word='false'"):
        keras_tok.MaskGenerator(tokenizer, whole_word="false")
