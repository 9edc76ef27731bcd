"""Preprocessors request sampling from the encoder in training, and only then."""

import keras
import pytest
import tensorflow as tf

import keras_tok
from keras_tok.tokenizers.pipeline import TokenizerPipeline
from tests import models
from tests.harness import run_eagerly
from tests.preprocessors.small_vocabulary import TOKENS, build_dataset

TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }}</s>{% endfor %}"
CHAT = [{"role": "user", "content": "hot"}, {"role": "assistant", "content": "tea"}]
PAIR = ("hot", "hot tea")


@pytest.fixture(scope="module")
def tokenizer():
    return models.build_tiny_tokenizer(
        "byte_pair", special_tokens=["<extra_id_0>"], sampling_alpha=0.1
    )


@pytest.fixture
def sample_options(monkeypatch):
    """Collects the `sample` option of each call of an encoder."""
    values = []

    def record_option(method):
        def encode(self, *args, **options):
            values.append(options.get("sample"))
            return method(self, *args, **options)

        return encode

    for name in ("encode", "encode_continued", "encode_parts"):
        method = getattr(TokenizerPipeline, name)
        monkeypatch.setattr(TokenizerPipeline, name, record_option(method))
    return values


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("Text", "tea", {}),
        ("Pair", PAIR, {}),
        ("MaskedLM", "tea", {}),
        ("CausalLM", "tea", {}),
        ("CausalLM", PAIR, {}),
        ("Chat", CHAT, {"chat_template": TEMPLATE}),
        ("Preference", ("hot", " tea", ""), {}),
        ("Seq2Seq", PAIR, {}),
        ("SpanCorruption", "hot tea", {}),
        ("QuestionAnswering", PAIR, {}),
        ("TokenClassification", ["hot", "tea"], {}),
    ],
)
def test_call_samples_only_in_training(name, inputs, options, tokenizer, sample_options):
    layer = getattr(keras_tok, f"{name}Preprocessor")(tokenizer, **options)
    with run_eagerly():
        for arguments in ({"training": True}, {"training": False}, {}):
            layer(inputs, **arguments)
    assert sample_options == [True, None, None]


def test_source_and_target_tokenizers_sample_separately(tokenizer, sample_options):
    source_tokenizer = keras_tok.WordPieceTokenizer(TOKENS)
    layer = keras_tok.Seq2SeqPreprocessor(source_tokenizer, None, None, target_tokenizer=tokenizer)
    with run_eagerly():
        layer(PAIR, training=True)
    assert sample_options == [None, True]


def test_tokenizer_without_sampling_traces_one_graph(sample_options):
    layer = keras_tok.TextPreprocessor(keras_tok.WordPieceTokenizer(TOKENS), None)
    for training in (True, False, None):
        layer("tea", training=training)
    assert sample_options == [None]


def test_model_passes_training_unless_layer_has_own_value(tokenizer, sample_options):
    layer, text = keras_tok.TextPreprocessor(tokenizer, None), keras.Input((), dtype="string")
    following, fixed = (keras.Model(text, layer(text, training=x)) for x in (None, False))
    sample_options.clear()
    with run_eagerly():
        for model, training in ((following, True), (following, None), (fixed, True)):
            model(tf.constant(["tea"]), training=training)
    assert sample_options == [True, None, None]


def test_pack_samples_in_training_and_prompt_never_does(tokenizer, sample_options):
    layer = keras_tok.CausalLMPreprocessor(tokenizer, 8)
    layer.pack(build_dataset(["tea"]), training=True)
    layer.pack(build_dataset(["tea"]))

    class Prompter(keras.layers.Layer):
        def call(self, text):
            return layer.generate_preprocess(text)

    prompter = Prompter()
    prompter.built = True
    with run_eagerly():
        prompter(tf.constant(["tea"]), training=True)
    assert sample_options == [True, None, None]
