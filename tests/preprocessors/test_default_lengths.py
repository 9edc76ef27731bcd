"""A default `sequence_length` is never above the model's limit."""

import json

import pytest

import keras_tok
from tests.preprocessors.small_vocabulary import build_tokenizer


def load_with_configs(directory, files):
    build_tokenizer().save_pretrained(directory)
    for name, entries in files.items():
        path = directory / f"{name}.json"
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | entries)
        )
    return keras_tok.from_pretrained(directory)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 512),
        ({"tokenizer_config": {"model_max_length": 77}}, 77),
        ({"tokenizer_config": {"model_max_length": 10**30}}, 512),
        ({"sentence_bert_config": {"max_seq_length": 256}}, 256),
        ({"config": {"max_position_embeddings": 128}}, 128),
        ({"config": {"max_position_embeddings": 130, "model_type": "roberta"}}, 128),
        ({"config": {"text_config": {"max_position_embeddings": 64}}}, 64),
        ({"config": {"n_positions": 4096}}, 512),
    ],
)
def test_default_is_the_lowest_limit_in_the_files(files, expected, tmp_path):
    tokenizer = load_with_configs(tmp_path / "model", files)
    assert keras_tok.TextPreprocessor(tokenizer).sequence_length == expected
    tokenizer.save_pretrained(tmp_path / "copy")
    copy = keras_tok.from_pretrained(tmp_path / "copy")
    copy = type(copy).from_config(copy.get_config())
    assert keras_tok.PairPreprocessor(copy).sequence_length == expected


def test_limit_applies_to_every_preprocessor_but_not_to_a_saved_length(tmp_path):
    tokenizer = load_with_configs(tmp_path, {"tokenizer_config": {"model_max_length": 77}})
    tokenizer = tokenizer.with_added_tokens(["<extra_id_0>"])
    for name in keras_tok.__all__:
        if name.endswith("Preprocessor"):
            options = {"chat_template": "{{ messages[-1].content }}"} if "Chat" in name else {}
            layer = getattr(keras_tok, name)(tokenizer, **options)
            assert layer.sequence_length == getattr(layer, "encoder_sequence_length", 77) == 77
    assert keras_tok.QuestionAnsweringPreprocessor(tokenizer).stride == 25
    config = keras_tok.TextPreprocessor(tokenizer, 512).get_config()
    assert keras_tok.TextPreprocessor.from_config(config).sequence_length == 512
