"""Each option is applied wherever the layer runs, or raises an error."""

import pytest
import tensorflow as tf

import keras_tok
from keras_tok import CausalLMPreprocessor, MaskedLMPreprocessor, PairPreprocessor, TextPreprocessor
from tests import models, public_layers
from tests.harness import convert_to_python
from tests.preprocessors.small_vocabulary import (
    CLS,
    IS,
    MASK,
    PAD,
    SEP,
    TEA,
    TOKENS,
    build_tokenizer,
)

PREPROCESSORS = [
    name for name in public_layers.CLASS_NAMES if name.endswith(("Preprocessor", "Generator"))
]


def assert_dataset_matches_call(layer, inputs):
    expected = convert_to_python(layer(inputs))
    assert (
        convert_to_python(next(iter(tf.data.Dataset.from_tensors(inputs).map(layer)))) == expected
    )
    return expected


def test_assigned_option_applies_eagerly_and_in_tf_data():
    tokenizer = keras_tok.WordPieceTokenizer(TOKENS)
    preprocessor = TextPreprocessor(tokenizer, 3)
    assert convert_to_python(preprocessor("tea")["token_ids"]) == [CLS, TEA, SEP]
    assert tokenizer("tea") == [TEA]
    preprocessor.sequence_length, tokenizer.add_eos, tokenizer.special_tokens_in_strings = (
        4,
        True,
        True,
    )
    assert assert_dataset_matches_call(preprocessor, "[MASK]")["token_ids"] == [CLS, MASK, SEP, PAD]
    assert assert_dataset_matches_call(tokenizer, "tea") == [TEA, SEP]
    with pytest.raises(ValueError, match="at least 2"):
        preprocessor.sequence_length = 1
    assert preprocessor.sequence_length == 4
    with pytest.raises(AttributeError, match="cannot be assigned"):
        tokenizer.pad_token = "[SEP]"


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", PREPROCESSORS)
def test_features_and_dtype_options_apply(name):
    layer, inputs = public_layers.build_layer(name)
    feature_name = "decoder_token_ids" if hasattr(layer, "decoder_sequence_length") else "token_ids"
    config = layer.get_config() | {"features": [feature_name], "dtype": "int64"}
    result = type(layer).from_config(config)(inputs)
    features = result[0] if isinstance(result, tuple) else result
    assert {key: value.dtype for key, value in features.items()} == {feature_name: tf.int64}
    with pytest.raises(ValueError, match="features='input_ids'"):
        layer.features = ["input_ids"]


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize(
    ("name", "has_segments"), [("bert", True), ("roberta", False), ("gpt2", False)]
)
def test_segment_ids_require_segment_embeddings(name, has_segments):
    features = TextPreprocessor(models.load_pretrained(name), 4)("Tea")
    assert ("segment_ids" in features) == has_segments


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("layer_class", [CausalLMPreprocessor, MaskedLMPreprocessor])
def test_sample_weights_scale_token_weights(layer_class):
    _, _, weights = layer_class(build_tokenizer(), 4)(["hot tea", "hot tea"], sample_weight=[0, 2])
    assert convert_to_python(tf.reduce_max(weights, 1)) == [0, 2]


@pytest.mark.usefixtures("eager_execution")
def test_left_truncation_applies_to_list_of_pairs():
    preprocessor = PairPreprocessor(build_tokenizer(), 6, truncation_side="left")
    pairs = [("is", "hot " * 999 + "is tea"), ("tea", "[MASK]")]
    features, labels = convert_to_python(
        preprocessor(pairs, [0, 1], special_tokens_in_strings=True)
    )
    assert features["token_ids"] == [[CLS, IS, SEP, IS, TEA, SEP], [CLS, TEA, SEP, MASK, SEP, PAD]]
    assert labels == [0, 1]


def test_label_as_positional_argument_raises():
    with pytest.raises(TypeError, match="Pass options by keyword"):
        tf.data.Dataset.from_tensors((["a [SEP]"], [1])).map(build_tokenizer())


def test_unlimited_length_sentinel_raises_and_suggests_none():
    with pytest.raises(ValueError, match="state no limit: pass None"):
        TextPreprocessor(build_tokenizer(), int(1e30))
