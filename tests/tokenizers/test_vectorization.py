"""`SubwordVectorization` behaves as `TextVectorization` does, with the reference's subwords."""

import copy
import functools
import pickle
import re
import string

import keras
import numpy as np
import pandas
import pytest
import tensorflow as tf
import tokenizers

from examples import subword_vectorization
from keras_tok import SubwordVectorization
from tests.english import ENGLISH
from tests.harness import assert_execution_modes_match, convert_to_python, run_eagerly
from tests.saving import Wrapper

MODEL_TYPES = ("wordpiece", "bpe", "unigram")
WORDS = ["hot", "tea", "is", "tea,", "Hot"]
TEXTS = ["Hot tea,  is\thot", "", "(tea) milk"]
CORPUS = [f"[start] {text} [end]" for text in ENGLISH[:100]] + ["Ça é 東京 чай"]
HELD_OUT = [*ENGLISH[100:130], "", " ... ", "ÇA\u3000É\n\n東京 ЧАЙ\t!", "a" * 300, "x☃y ☃"]


@keras.saving.register_keras_serializable("tests")
def remove_markup(text):
    return tf.strings.regex_replace(tf.strings.lower(text), "<br />", " ")


@functools.cache
def adapt_layer(model_type):
    layer = SubwordVectorization(400, "lower_and_strip_punctuation", model_type=model_type)
    with run_eagerly():
        layer.adapt(CORPUS)
    return layer


def learn_vocabulary(data, layer=None, **options):
    layer = layer or SubwordVectorization(100)
    with run_eagerly():
        layer.adapt(data, **options)
    return layer.get_vocabulary()


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": "lower_and_strip_punctuation"},
        {"standardize": "strip_punctuation", "output_sequence_length": 3},
        {"standardize": "lower", "ragged": True},
        {"standardize": None, "ragged": True, "output_sequence_length": 2},
        {"standardize": remove_markup, "output_sequence_length": 6},
    ],
)
def test_whole_word_vocabulary_gives_outputs_of_text_vectorization(options):
    reference = keras.layers.TextVectorization(vocabulary=WORDS, **options)
    column = np.array(TEXTS)[:, None]
    with run_eagerly():
        layer = SubwordVectorization(vocabulary=WORDS, **options)
        for texts in (TEXTS, column, tf.constant(column[:, None]), TEXTS[0], [""], ["a<br />tea"]):
            actual, expected = layer(texts), reference(texts)
            assert convert_to_python(actual) == convert_to_python(expected)
            assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
    assert layer.get_vocabulary() == reference.get_vocabulary()
    assert layer.get_vocabulary(include_special_tokens=False) == WORDS
    assert layer.vocabulary_size() == reference.vocabulary_size()


def build_reference(layer):
    """Returns a `tokenizers` tokenizer with the vocabulary of a WordPiece or Unigram layer."""
    tokens = layer.get_vocabulary()
    if layer.model_type == "wordpiece":
        ids = {token: index for index, token in enumerate(tokens)}
        model = tokenizers.models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=999)
    else:
        scores = [-10.0, -10.0, *layer._spec.model.scores[2:]]
        model = tokenizers.models.Unigram(list(zip(tokens, scores, strict=True)), 1)
    return tokenizers.Tokenizer(model)


def encode_by_rank(word, tokens):
    """Merges the adjacent pair that forms the earliest token, until no pair forms one."""
    parts = list(word)
    while pairs := [
        (tokens.index(parts[i] + parts[i + 1]), i)
        for i in range(len(parts) - 1)
        if parts[i] + parts[i + 1] in tokens
    ]:
        _, index = min(pairs)
        parts[index : index + 2] = [parts[index] + parts[index + 1]]
    return [tokens.index(part) if part in tokens else 1 for part in parts]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_ids_match_reference(model_type):
    layer = adapt_layer(model_type)
    texts = [text.lower().translate(str.maketrans("", "", string.punctuation)) for text in HELD_OUT]
    if model_type == "wordpiece":
        rows = [re.sub("[東京]", r" \g<0> ", text).split() for text in texts]
    else:
        rows = [["▁" + word for word in text.split()] for text in texts]
    if model_type == "bpe":
        encode = functools.partial(encode_by_rank, tokens=layer.get_vocabulary())
        expected = [[i for word in row for i in encode(word)] for row in rows]
    else:
        reference = build_reference(layer)
        expected = [reference.encode(row, is_pretokenized=True).ids for row in rows]
    width = max(map(len, expected))
    with run_eagerly():
        ids = layer(HELD_OUT).numpy()
        assert ids.tolist() == [row + [0] * (width - len(row)) for row in expected]
        assert layer.detokenize(ids[:32]) == [" ".join(text.split()) for text in texts[:32]]
        assert layer(tf.constant([], tf.string)).shape[0] == 0
    assert 300 < layer.vocabulary_size() <= 400


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize("max_tokens", [300, 15000, None])
def test_frequent_bracketed_word_is_one_token(model_type, max_tokens, recwarn):
    layer = SubwordVectorization(max_tokens, remove_markup, model_type=model_type)
    tokens = learn_vocabulary(CORPUS[:30], layer)
    with run_eagerly():
        ids = layer("[start] [end]").numpy()
    assert [tokens[i].removeprefix("▁") for i in ids] == ["[start]", "[end]"]
    assert not recwarn.list


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_max_tokens_below_alphabet_size_keeps_frequent_characters(model_type):
    layer = SubwordVectorization(8, None, model_type=model_type)
    assert len(learn_vocabulary(["tea tea tea", "[UNK] xyz ▁▅\0", b"\xff"], layer)) <= 8
    with run_eagerly():
        assert layer.detokenize(layer(["tea", "xyz"]).numpy()) == ["tea", "[UNK]"]


def test_adapt_takes_every_input_of_text_vectorization():
    texts, labels = ["hot tea", "iced tea", "milk", "hot milk"], [0, 1, 0, 1]
    dataset = tf.data.Dataset.from_tensor_slices(texts)
    layer = SubwordVectorization(100, remove_markup)
    expected = learn_vocabulary(texts, layer)
    assert {"hot", "iced", "milk", "tea"} < set(expected)
    for data, options in [
        (tuple(texts), {"batch_size": 1}),
        (np.array(texts)[:, None], {}),
        (pandas.Series(texts), {}),
        (tf.ragged.constant([texts[:1], texts[1:]]), {}),
        (dataset, {}),
        (dataset.batch(2).repeat(), {"steps": 2}),
        (tf.data.Dataset.from_tensor_slices((texts, labels)).batch(3), {}),
        (iter([(texts[:2], labels[:2]), (texts[2:], labels[2:]), (["zoo"], [0])]), {"steps": 2}),
        ((text.upper() + "<br />" for text in texts), {}),
    ]:
        assert learn_vocabulary(data, layer, **options) == expected


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("corpus.txt", {}, "data='corpus.txt'.*TextLineDataset"),
        (["", " "], {}, "no text to adapt to"),
        (["tea", None], {}, "received None"),
        (["tea"], {"steps": 1}, "steps=1 with data of type list"),
        (tf.data.Dataset.from_tensors("tea").repeat(), {}, "infinite dataset"),
        (tf.data.Dataset.from_tensors({"text": "tea"}), {}, "Select the text"),
    ],
)
def test_adapt_rejects_invalid_data(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SubwordVectorization().adapt(data, **options)


@pytest.mark.parametrize("model_type", ["wordpiece", "bpe"])
def test_vocabulary_from_get_vocabulary_gives_same_ids(model_type, tmp_path):
    source = adapt_layer(model_type)
    tokens, path = source.get_vocabulary(), tmp_path / "vocabulary.txt"
    path.write_text("\n".join(tokens), "utf-8-sig", newline="\r\n")
    with run_eagerly():
        layer = SubwordVectorization(
            400, source.standardize, vocabulary=path, model_type=model_type
        )
        assert np.array_equal(layer(HELD_OUT), source(HELD_OUT))
        for vocabulary in (str(path), tokens[2:], np.array(tokens), tf.constant(tokens)):
            layer.set_vocabulary(vocabulary)
            assert layer.get_vocabulary() == tokens


def test_invalid_utf8_is_unknown():
    with run_eagerly():
        layer = SubwordVectorization(vocabulary=WORDS)
        assert convert_to_python(layer(b"tea hot is tea, \xff \xfe")) == [3, 2, 4, 5, 1, 1]


def test_provided_chinese_word_is_reachable():
    with run_eagerly():
        assert convert_to_python(SubwordVectorization(vocabulary=["東京"])("東京")) == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "character"}, "split='character'"),
        ({"ngrams": 2}, "ngrams=2"),
        ({"output_mode": "tf_idf"}, "output_mode='tf_idf'"),
        ({"pad_to_max_tokens": True}, "pad_to_max_tokens=True"),
        ({"idf_weights": np.ones(2)}, "idf_weights=array"),
        ({"sparse": True}, "sparse=True"),
        ({"encoding": "latin-1"}, "encoding='latin-1'"),
        ({"standardize": "upper"}, "standardize='upper'"),
        ({"max_tokens": 2}, "max_tokens=2"),
        ({"dtype": "int8"}, "dtype='int8'"),
        ({"vocabulary": WORDS, "max_tokens": 6}, "7 tokens.*max_tokens=6"),
        ({"vocabulary": WORDS, "model_type": "unigram"}, "model_type='unigram'"),
        ({"vocabulary": WORDS, "model_type": "bpe"}, "pass model_type='wordpiece'"),
        ({"vocabulary": ["▁", "a", "▁a"]}, "pass model_type='bpe'"),
        ({"vocabulary": ["[PAD]", "[UNK]", "a"]}, "reserved token.*WordPieceTokenizer"),
        ({"vocabulary": ["a", "a"]}, "'a' 2 times"),
        ({"vocabulary": ["hot tea"]}, "'hot tea' with whitespace"),
        ({"vocabulary": []}, "no tokens"),
    ],
)
def test_unsupported_argument_is_rejected_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        SubwordVectorization(**options)


def test_invalid_input_shape_or_standardize_result_is_rejected():
    with run_eagerly():
        layer = SubwordVectorization(standardize=tf.strings.split, vocabulary=WORDS)
    with pytest.raises(ValueError, match=r"shape \(1, 2\)"):
        layer([["hot", "tea"]])
    with pytest.raises(ValueError, match="`standardize` returned"):
        layer(["hot tea"])


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("wordpiece", {"standardize": remove_markup, "ragged": True}),
        ("bpe", {"output_sequence_length": 5, "dtype": "int32"}),
        ("unigram", {}),
    ],
)
def test_execution_modes_and_pickle_match(model_type, options, tmp_path):
    layer = SubwordVectorization(60, model_type=model_type, **options)
    layer.adapt(["hot tea, is hot"])
    ids = assert_execution_modes_match(layer, TEXTS, tmp_path)
    with run_eagerly():
        assert layer.detokenize(ids)[1] == ""
        assert convert_to_python(pickle.loads(pickle.dumps(layer))(TEXTS)) == ids


@pytest.mark.parametrize("shape", [(), (1,)])
def test_model_is_built_and_saved_before_adapt(shape, tmp_path):
    layer = SubwordVectorization(50, output_sequence_length=4, name="vectorizer")
    embedding = keras.layers.Embedding(50, 2, mask_zero=True)
    pooling = keras.layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input(shape, dtype="string"), layer, embedding, pooling])
    assert (layer.output.shape, layer.output.dtype) == ((None, 4), "int64")
    assert Wrapper(layer)(keras.Input(shape, dtype="string")).shape == (None, 4)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    texts = tf.reshape(["hot"], (1, *shape))
    for use in (lambda: loaded(texts), layer.vocabulary_size, lambda: layer.detokenize([2])):
        with pytest.raises(RuntimeError, match=r"'vectorizer' has no vocabulary yet.*`adapt"):
            use()

    with run_eagerly():
        loaded.layers[0].adapt(["hot tea"])
        hot_id = loaded.layers[0].get_vocabulary().index("hot")
        # The mean skips the three padding ids only if they are masked.
        expected = embedding.embeddings.numpy()[[hot_id]]
        assert np.allclose(loaded(texts), expected)
        loaded.save_weights(tmp_path / "model.weights.h5")
        model.load_weights(tmp_path / "model.weights.h5")
        assert np.allclose(model(texts), expected)


def test_weights_of_other_model_type_are_rejected():
    store = {}
    adapt_layer("bpe").save_own_variables(store)
    with pytest.raises(ValueError, match="`model_type` or `standardize`"):
        SubwordVectorization(standardize="lower_and_strip_punctuation").load_own_variables(store)


def test_graph_traced_with_replaced_vocabulary_raises_error():
    layer = SubwordVectorization()
    model = keras.Sequential([keras.Input((), dtype="string"), layer])
    texts = tf.constant(["hot tea"])
    with pytest.raises(RuntimeError, match="no vocabulary yet"):
        model.predict_on_batch(texts)
    layer.set_vocabulary(["hot", "tea"])
    assert model.predict_on_batch(texts).tolist() == [[2, 3]]
    dataset, clone = tf.data.Dataset.from_tensors(texts).map(layer), copy.deepcopy(layer)
    layer.set_vocabulary(["hot", "tea"])
    assert convert_to_python(list(dataset)) == [[[2, 3]]]

    layer.set_vocabulary(["tea", "hot"])
    for use in (lambda: list(dataset), lambda: model.predict_on_batch(texts)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="replaced after this graph"):
            use()
    model.compile()
    assert model.predict_on_batch(texts).tolist() == [[3, 2]]
    with run_eagerly():
        assert convert_to_python(clone(texts)) == [[2, 3]]


def test_unregistered_standardize_function_needs_custom_objects():
    def shout(text):
        return tf.strings.upper(text)

    config = keras.saving.serialize_keras_object(SubwordVectorization(standardize=shout))
    with pytest.raises(ValueError, match="register_keras_serializable"):
        keras.saving.deserialize_keras_object(config)
    assert keras.saving.deserialize_keras_object(config, {"shout": shout}).standardize is shout


def test_example_trains_saves_and_exports_both_models(tmp_path, capsys):
    subword_vectorization.main([str(tmp_path)])
    printed = dict(re.findall(r"(?m)^([\w -]+): +(.*)$", capsys.readouterr().out))
    positive, negative = map(float, printed["Loaded scores"].split())
    assert positive > 0.5 > negative
    assert printed["Exported scores"] == printed["Loaded scores"]
    spanish = dict(subword_vectorization.generate_translations())[printed["Held-out text"]]
    expected = re.search("¡(.*)!", spanish)[1].lower()
    assert printed["Loaded translation"] == printed["Exported translation"] == expected
