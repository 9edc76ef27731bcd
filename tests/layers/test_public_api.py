"""The public classes document their arguments, share one input parser, and raise clear errors."""

import copy
import importlib.metadata
import inspect
import re
import tomllib
from pathlib import Path
from typing import Any

import keras
import pytest
import tensorflow as tf

import keras_tok
from tests import public_layers
from tests.harness import convert_to_python, run_eagerly

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hot", "tea", "is"]
CLASSES = [getattr(keras_tok, name) for name in public_layers.ALL_CLASS_NAMES]
FUNCTIONS = [x for x in map(vars(keras_tok).get, keras_tok.__all__) if inspect.isfunction(x)]


@pytest.fixture(scope="module")
def tokenizer():
    return keras_tok.WordPieceTokenizer(TOKENS)


def list_own_methods(layer_class):
    members = inspect.getmembers(layer_class, inspect.isroutine)
    return [
        method
        for name, method in members
        if (name == "__call__" or not name.startswith("_"))
        and method.__module__.startswith("keras_tok.")
    ]


@pytest.mark.parametrize("api", [*CLASSES, keras_tok.from_pretrained])
def test_signature_and_docstring_list_every_argument(api):
    parameters = inspect.signature(api).parameters.values()
    assert not [p for p in parameters if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    assert not [p for p in parameters if p.annotation in (p.empty, Any)]
    arguments_section = inspect.getdoc(api).partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^    (\w+):", arguments_section) == [p.name for p in parameters]


@pytest.mark.parametrize("layer_class", CLASSES)
def test_class_shows_call_parameters_and_has_few_bases(layer_class):
    assert inspect.signature(layer_class.__call__) == inspect.signature(layer_class.call)
    own_bases = [b for b in layer_class.__mro__[1:] if b.__module__.startswith("keras_tok.")]
    assert len(own_bases) <= 3
    for function in (*list_own_methods(layer_class), *FUNCTIONS):
        signature = inspect.signature(function)
        assert signature.return_annotation not in (Any, signature.empty), function


@pytest.mark.parametrize(
    ("layer_class", "options"),
    [
        (keras_tok.TextPreprocessor, {}),
        (keras_tok.PairPreprocessor, {}),
        (keras_tok.CausalLMPreprocessor, {}),
        (keras_tok.MaskedLMPreprocessor, public_layers.MASK_ALL),
        (keras_tok.Seq2SeqPreprocessor, {}),
    ],
)
def test_list_of_tuples_is_batch_of_pairs(layer_class, options, tokenizer):
    layer = layer_class(tokenizer, 8, **options)
    with run_eagerly():
        actual = layer([("hot", "tea"), ("tea is", "hot"), ("is", "hot tea")])
        expected = layer((["hot", "tea is", "is"], ["tea", "hot", "hot tea"]))
    assert convert_to_python(actual) == convert_to_python(expected)
    assert {tensor.shape[0] for tensor in tf.nest.flatten(actual)} == {3}
    assert {tensor.shape.rank for tensor in tf.nest.flatten(actual)} == {2}


def test_failed_assignment_leaves_option_unchanged(tokenizer):
    layer = keras_tok.CausalLMPreprocessor(tokenizer, 4)
    with pytest.raises(TypeError, match="extra_features='offsets'"):
        layer.extra_features = ["offsets"]
    assert layer.extra_features == ()


@pytest.mark.parametrize("name", ["Seq2SeqPreprocessor", "SpanCorruptionPreprocessor"])
def test_sequence_length_of_encoder_decoder_names_both_lengths(name, tokenizer):
    with pytest.raises(TypeError, match="`encoder_sequence_length` and `decoder_sequence_length`"):
        getattr(keras_tok, name)(tokenizer, sequence_length=8)


@keras.saving.register_keras_serializable("tests")
class LanguageTokenizer(keras_tok.WordPieceTokenizer):
    def __init__(self, vocabulary, language, **options):
        super().__init__(vocabulary, lowercase=True, **options)
        self.language = language


@keras.saving.register_keras_serializable("tests")
class ConfiguredLanguageTokenizer(LanguageTokenizer):
    def get_config(self):
        return super().get_config() | {"language": self.language}


@pytest.mark.usefixtures("eager_execution")
def test_required_argument_of_subclass_comes_from_config_or_is_named():
    loaded = copy.deepcopy(ConfiguredLanguageTokenizer(TOKENS, "en"))
    assert (loaded.language, loaded("TEA")) == ("en", [6])
    with pytest.raises(ValueError, match=r"missing 1 required .* 'language'.*`get_config`"):
        LanguageTokenizer.from_config(LanguageTokenizer(TOKENS, "en").get_config())


@pytest.mark.parametrize("value", [1.0, 1, "false"])
def test_flag_must_be_boolean(value):
    with pytest.raises(ValueError, match="Expected True or False"):
        keras_tok.WordPieceTokenizer(TOKENS, add_bos=value)


@pytest.mark.parametrize(
    ("name", "replacement"),
    [("encode", r"tokenizer\(text\)"), ("decode", "detokenize"), ("vocab_size", "vocabulary_size")],
)
def test_attribute_of_other_library_names_replacement(name, replacement, tokenizer):
    with pytest.raises(AttributeError, match=f"Use `{replacement}"):
        getattr(tokenizer, name)


def test_internals_are_private(tokenizer):
    assert not {"engine", "pipeline", "recipe", "spec", "from_spec"} & set(dir(tokenizer))


def test_repr_shows_options(tokenizer):
    text = repr(keras_tok.MaskedLMPreprocessor(tokenizer, 16, whole_word=True))
    assert "sequence_length=16" in text and "whole_word=True" in text and "8 tokens" in text


def test_version_has_one_source():
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert "version" not in pyproject["project"]
    assert importlib.metadata.version("keras-tok") == keras_tok.__version__


def test_eager_data_error_has_no_tensorflow_prefix(tokenizer):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"^Received the id 99,.*True`\.$"):
        tokenizer.detokenize([99])
    layer = keras_tok.PairPreprocessor(tokenizer, 4, truncate="only_first")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"^[^\n\\]*'only_first'[^\n\\]*$"):
        layer(("tea", "hot hot tea"))
