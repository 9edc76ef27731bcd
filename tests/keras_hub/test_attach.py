"""keras_tok preprocessors work in keras-hub tasks, and match keras-hub's preprocessors."""

import functools
import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf
import tokenizers

import keras_tok
from keras_tok import CausalLMPreprocessor, MaskedLMPreprocessor, TextPreprocessor
from tests import models
from tests.chat.templates import TEMPLATES, TOKENS, assistant, get_preprocessor, user
from tests.english import ENGLISH
from tests.harness import convert_to_python, run_eagerly
from tests.saving import save_and_load

pytestmark = pytest.mark.keras_hub
PROMPTS = ["My dog", "The best way to make a cup of tea is", "Hello"]
TEXTS = ["What a great film!", "Dull, slow and far too long."]
BACKBONE_OPTIONS = {
    "num_layers": 1,
    "num_heads": 2,
    "hidden_dim": 16,
    "intermediate_dim": 32,
    "max_sequence_length": 64,
}


@pytest.fixture(scope="module")
def hub_models():
    return importlib.import_module("keras_hub").models


@pytest.mark.hub
def test_gpt2_generation_matches_keras_hub_preprocessor(hub_models, tmp_path):
    name = "hf://distilbert/distilgpt2"
    task = hub_models.GPT2CausalLM.from_preset(name)
    task.compile(sampler="greedy", jit_compile=False)
    expected = task.generate(PROMPTS, max_length=20)
    replies = task.generate(PROMPTS, max_length=20, strip_prompt=True)
    preprocessor = CausalLMPreprocessor(keras_tok.from_pretrained(name), 20, add_start_token=True)
    task.preprocessor = preprocessor
    assert task.generate(PROMPTS) == expected
    preprocessor.padding_side = "left"  # The attached copy pads as the task needs.
    assert keras_tok.attach(task, preprocessor).generate(PROMPTS, max_length=20) == expected
    assert task.generate(PROMPTS, strip_prompt=True) == replies

    importlib.import_module("examples.generate_text").export_model(task, tmp_path)
    exported = tf.saved_model.load(tmp_path)
    served = exported.generate(tf.constant(PROMPTS))
    assert [text.decode() for text in served.numpy()] == expected


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.colab),
        models.HUB_IDS["roberta"],
        models.HUB_IDS["bert"],
    ],
)
def test_classifier_logits_match_keras_hub_preprocessor(name, hub_models):
    task = hub_models.TextClassifier.from_preset(f"hf://{name}", num_classes=2)
    task.preprocessor.sequence_length = 16
    task.compile(run_eagerly=True)
    expected = task.predict(TEXTS, verbose=0)
    task.preprocessor = TextPreprocessor(keras_tok.from_pretrained(name), 16)
    np.testing.assert_allclose(task.predict(TEXTS, verbose=0), expected, atol=1e-5)
    assert not np.allclose(*expected)


@functools.cache
def get_tokenizer():
    return models.get_tiny_tokenizer("byte_pair").with_added_tokens(TOKENS)


def build_small_task(hub_models, name):
    """Returns a new task, a preprocessor for it, and 32 examples."""
    tokenizer = get_tokenizer()
    vocabulary_size, texts = tokenizer.vocabulary_size(), ENGLISH[:32]
    if name == "masked":
        return (
            hub_models.BertMaskedLM(hub_models.BertBackbone(vocabulary_size, **BACKBONE_OPTIONS)),
            MaskedLMPreprocessor(tokenizer, 32),
            texts,
        )
    if name == "seq2seq":
        pairs = {"encoder_text": texts, "decoder_text": texts}
        return (
            hub_models.BartSeq2SeqLM(hub_models.BartBackbone(vocabulary_size, **BACKBONE_OPTIONS)),
            keras_tok.Seq2SeqPreprocessor(tokenizer, 16, 16),
            pairs,
        )
    task = hub_models.GPT2CausalLM(hub_models.GPT2Backbone(vocabulary_size, **BACKBONE_OPTIONS))
    if name == "causal":
        return task, CausalLMPreprocessor(tokenizer, 32), texts
    chats = {"role": [["user", "assistant"]] * 32, "content": [["Hi", text] for text in texts]}
    return (
        task,
        keras_tok.ChatPreprocessor(tokenizer, 40, chat_template=TEMPLATES["headers"]),
        chats,
    )


@pytest.mark.parametrize("name", ["masked", "causal", "seq2seq", "chat"])
def test_attached_task_fits_on_strings_and_round_trips(name, hub_models, tmp_path, run_python):
    keras.utils.set_random_seed(0)
    task, preprocessor, examples = build_small_task(hub_models, name)
    task = keras_tok.attach(task, preprocessor)
    task.compile(
        keras.optimizers.Adam(0.02),
        jit_compile=False,
        **({} if name == "masked" else {"sampler": "greedy"}),
    )
    losses = task.fit(examples, batch_size=8, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]

    loaded = save_and_load(task, tmp_path)
    if name == "masked":
        program = (
            "import sys, keras, keras_hub, keras_tok\n"
            "print(keras.saving.load_model(sys.argv[1]).predict(['tea'], verbose=0).shape)"
        )
        assert run_python("-c", program, tmp_path / "model.keras").startswith("(1, 5,")
        return
    prompts = [[{"role": "user", "content": "Hi"}]] if name == "chat" else ["The"]
    loaded.compile(sampler="greedy", jit_compile=False)
    assert loaded.generate(prompts) == task.generate(prompts)


def test_task_with_missing_features_raises(hub_models):
    task, preprocessor, _ = build_small_task(hub_models, "masked")
    with pytest.raises(ValueError, match="takes mask_positions"):
        keras_tok.attach(task, TextPreprocessor(preprocessor.tokenizer))


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["bert", "gpt2", "roberta", "modernbert"])
def test_preset_ids_match_reference(name, hub_models, tmp_path):
    keras_hub = importlib.import_module("keras_hub")
    keras_hub.tokenizers.Tokenizer.from_preset(f"hf://{models.HUB_IDS[name]}").save_to_preset(
        tmp_path
    )
    texts = [*TEXTS, "Café\n\n  straße"]
    features = TextPreprocessor(keras_tok.from_pretrained(tmp_path), None)(texts)
    rows = tf.ragged.boolean_mask(features["token_ids"], features["padding_mask"]).to_list()
    assert rows == [encoding.ids for encoding in models.load_reference(name).encode_batch(texts)]


def build_gpt2(hub_models, preprocessor):
    return hub_models.GPT2CausalLM(
        hub_models.GPT2Backbone(preprocessor.tokenizer.vocabulary_size(), **BACKBONE_OPTIONS)
    )


@pytest.mark.colab
def test_attached_task_keeps_xla_and_a_model_with_the_layer_does_not(hub_models):
    task, preprocessor, texts = build_small_task(hub_models, "causal")
    task = keras_tok.attach(task, preprocessor)
    task.compile(jit_compile=True)
    assert task.jit_compile
    assert np.isfinite(task.evaluate(texts[:2], verbose=0)[0])
    text = keras.Input((), dtype="string")
    for layer in (preprocessor, task.preprocessor, task.preprocessor.tokenizer):
        model = keras.Model(text, layer(text))
        with pytest.warns(UserWarning, match="doesn't support `jit_compile=True`"):
            model.compile(jit_compile=True)
        assert not model.jit_compile


def build_scripted_sampler(ids):
    """Returns a sampler that generates `ids`, whatever the model predicts."""
    remaining = iter(ids)

    class Sampler(importlib.import_module("keras_hub").samplers.Sampler):
        def get_next_token(self, probabilities):
            return tf.constant([next(remaining)])

    return Sampler()


@pytest.mark.colab
@pytest.mark.parametrize("stop_token", ["<|return|>", "<|call|>", "</s>"])
def test_generate_continues_after_reasoning_and_stops_at_each_stop_id(stop_token, hub_models):
    chat = get_preprocessor("channels", 48)
    task = keras_tok.attach(build_gpt2(hub_models, chat), chat)
    ids = chat.tokenizer(f"a<|end|>b{stop_token}" + "c" * 48, special_tokens_in_strings=True)
    task.compile(sampler=build_scripted_sampler(ids), run_eagerly=True, jit_compile=False)
    assert task.generate([[user("Q")]], strip_prompt=True) == ["ab"]


def test_loaded_task_gets_all_stop_ids_by_attaching_again(hub_models, tmp_path):
    chat = get_preprocessor("channels", 48)
    task = save_and_load(keras_tok.attach(build_gpt2(hub_models, chat), chat), tmp_path)
    ids = chat.tokenizer("a<|call|>b<|return|>" * 9, special_tokens_in_strings=True)
    task.compile(sampler=build_scripted_sampler(ids), run_eagerly=True, jit_compile=False)
    with pytest.warns(UserWarning, match=r"attach\(task, task.preprocessor\)"):
        task.generate([[user("Q")]])
    keras_tok.attach(task, task.preprocessor)
    assert task.generate([[user("Q")]], strip_prompt=True) == ["a"]


def test_packed_examples_raise_in_an_attached_task_and_joined_text_does_not(hub_models):
    chat = get_preprocessor("headers", 64)
    causal = CausalLMPreprocessor(chat.tokenizer, 64)
    from_slices = tf.data.Dataset.from_tensor_slices
    for preprocessor, examples in [
        (chat, chat.render([[user("Q"), assistant("A")]] * 4)),
        (causal, (["Is it hot?"] * 4, [" Yes"] * 4)),
    ]:
        task = keras_tok.attach(build_gpt2(hub_models, preprocessor), preprocessor)
        rows = task.preprocessor.pack(from_slices(examples)).batch(2)
        with pytest.raises(tf.errors.InvalidArgumentError, match="build_packed_model"):
            task.fit(rows, verbose=0)
        with pytest.raises(ValueError, match="build_packed_model"):
            task.preprocessor(*next(iter(rows)))
    assert convert_to_python(task.preprocessor.features) == ["token_ids", "padding_mask"]
    assert np.isfinite(task.evaluate(causal.pack(from_slices(ENGLISH[:9])).batch(2), verbose=0)[0])


@pytest.mark.usefixtures("eager_execution")
def test_preset_and_transformers_export_contain_tokenizer(hub_models, tmp_path):
    task, preprocessor, _ = build_small_task(hub_models, "causal")
    task = keras_tok.attach(task, preprocessor)
    task.save_to_preset(tmp_path / "preset")
    task.export_to_transformers(tmp_path / "export")
    assert (tmp_path / "export/model.safetensors").exists()
    for name in ("preset", "export"):
        loaded = keras_tok.from_pretrained(tmp_path / name)
        assert loaded(TEXTS) == preprocessor.tokenizer(TEXTS)
        assert loaded.end_token == "</s>"
    assert task.preprocessor.sequence_length == 32


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["Qwen3_5", "Mistral3", "Gemma4"])
def test_preset_of_recent_class_matches_keras_hub_ids(name, hub_models, tmp_path):
    if name == "Gemma4":
        pieces = {"pad_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>", "byte_fallback": True}
        proto = models.train_proto(600, model_type="bpe", add_dummy_prefix=False, **pieces)
        tokenizer = hub_models.Gemma4Tokenizer(
            proto, has_vision_tokens=False, has_video_tokens=False
        )
    else:
        model = models.train_reference_model("byte_pair")
        added = ["<|im_end|>", "<|im_start|>", "<|endoftext|>", "[IMG]", "[IMG_BREAK]", "[IMG_END]"]
        vocabulary = model["vocab"] | {t: len(model["vocab"]) + i for i, t in enumerate(added)}
        options = {"has_vision_tokens": False} if name == "Qwen3_5" else {}
        merges = list(map(" ".join, model["merges"]))
        tokenizer = getattr(hub_models, f"{name}Tokenizer")(vocabulary, merges, **options)
    tokenizer.save_to_preset(tmp_path)
    loaded = keras_tok.from_pretrained(tmp_path)
    assert loaded(TEXTS) == convert_to_python(tokenizer(TEXTS))
    assert loaded.end_token_id == tokenizer.end_token_id


@pytest.mark.hub
@pytest.mark.usefixtures("eager_execution")
def test_minilm_default_length_matches_sentence_transformers():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    text = " ".join(ENGLISH[:60])
    reference = tokenizers.Tokenizer.from_pretrained(name)
    reference.enable_truncation(256)  # This is `max_seq_length` in its sentence_bert_config.json.
    features = TextPreprocessor(keras_tok.from_pretrained(name))(text)
    assert convert_to_python(features["token_ids"]) == reference.encode(text).ids


@pytest.mark.parametrize("name", ["TextPreprocessor", "PairPreprocessor"])
def test_classifier_takes_list_of_pairs(name, hub_models):
    tokenizer = models.get_tiny_tokenizer("word_piece")
    backbone = hub_models.BertBackbone(tokenizer.vocabulary_size(), 1, 1, 8, 8)
    task = hub_models.BertTextClassifier(backbone, 2)
    keras_tok.attach(task, getattr(keras_tok, name)(tokenizer, 12))
    pairs = [("what is it", "the value"), ("the", "is"), ("a", "b")]
    with run_eagerly():
        expected = task(task.preprocessor(tuple(map(list, zip(*pairs, strict=True)))))
    np.testing.assert_allclose(task.predict(pairs, verbose=0), expected, atol=1e-5)
