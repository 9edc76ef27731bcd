"""`ChatPreprocessor` on tensor inputs, on prompts and with packing."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
import transformers

from keras_tok import ChatPreprocessor
from tests import models
from tests.chat.templates import (
    STATIC_TEMPLATES,
    TEMPLATES,
    assistant,
    build_message,
    convert_to_tensors,
    decode_rows,
    decode_trained,
    draw_conversations,
    get_preprocessor,
    get_tokenizer,
    unpad_ids,
    user,
)
from tests.harness import convert_to_python, run_eagerly

CONVERSATIONS = draw_conversations(60)


@pytest.mark.parametrize("name", STATIC_TEMPLATES)
def test_tensor_inputs_match_list_inputs_after_truncation(name):
    conversations = [*CONVERSATIONS, [user("Q"), assistant("<think>\nHm</think>A")]]
    chat = ChatPreprocessor(
        get_tokenizer(), 96, chat_template=TEMPLATES[name], last_turn_only=name != "headers"
    )
    with run_eagerly():
        expected = convert_to_python(chat(conversations))
    # Tracing takes seconds, so only the most complex template is also tested as a graph.
    with contextlib.nullcontext() if name == "merged system" else run_eagerly():
        assert convert_to_python(chat(convert_to_tensors(conversations))) == expected


@pytest.mark.parametrize("name", ["reasoning", "stateful", "moving tools"])
def test_tensor_inputs_raise_if_the_template_inspects_text(name):
    with pytest.raises(ValueError, match=r"depends on the text of a message.*`render`"):
        get_preprocessor(name)(convert_to_tensors(CONVERSATIONS))


def test_tensor_inputs_support_roles_whose_text_is_not_inspected():
    content = "(m.content | upper if m.role == 'tool' else m.content)"
    template = TEMPLATES["headers"].replace("m.content | trim", content)
    chat = ChatPreprocessor(get_tokenizer(), None, chat_template=template)
    with run_eagerly():
        expected = convert_to_python(chat(CONVERSATIONS))
    assert convert_to_python(chat(convert_to_tensors(CONVERSATIONS))) == expected
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="Message 1 of conversation 0 has the role"
    ):
        chat(convert_to_tensors([[user("Q"), build_message("tool", "2 cups")]]))


@pytest.mark.hub
@run_eagerly()
def test_smollm2_matches_transformers():
    chat = ChatPreprocessor(models.load_pretrained("smollm2"), None)
    reference = transformers.AutoTokenizer.from_pretrained(models.HUB_IDS["smollm2"])
    encoder = models.load_reference("smollm2")

    def encode_reference(**options):
        texts = reference.apply_chat_template(CONVERSATIONS, tokenize=False, **options)
        return [encoding.ids for encoding in encoder.encode_batch(texts)]

    for inputs in (CONVERSATIONS, convert_to_tensors(CONVERSATIONS)):
        assert unpad_ids(chat(inputs)[0]) == encode_reference()
        prompts = chat.generate_preprocess(inputs)
        assert unpad_ids(prompts) == encode_reference(add_generation_prompt=True)
        prompts = chat.generate_preprocess(inputs, continue_final_message=True)
        assert unpad_ids(prompts) == encode_reference(continue_final_message=True)
    assert chat.stop_token_ids == [2]


def test_continue_final_message_ends_inside_the_message():
    chat, conversations = get_preprocessor("headers"), [[user("Q"), assistant("It is ")]]
    rendered = chat.render(conversations, continue_final_message=True)
    expected = ["<s><|turn|>user\n\nQ<|end|><|turn|>assistant\n\nIt is"]
    assert decode_rows(chat.generate_preprocess(rendered)) == expected
    tensors = convert_to_tensors(conversations)
    assert decode_rows(chat.generate_preprocess(tensors, continue_final_message=True)) == expected
    with pytest.raises(tf.errors.InvalidArgumentError, match="continue_final_message=True"):
        prompts = chat.render(conversations, add_generation_prompt=True)
        chat.generate_preprocess(prompts, continue_final_message=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="add_generation_prompt=True"):
        chat.generate_preprocess(chat.render(conversations))
    with pytest.raises(ValueError, match="Pass the first for a new reply"):
        chat.render(conversations, add_generation_prompt=True, continue_final_message=True)


def test_continue_final_message_can_continue_the_reasoning():
    rendered = get_preprocessor("reasoning").render(
        [user("Q"), assistant("", reasoning="First")], continue_final_message="reasoning"
    )
    assert "".join(convert_to_python(rendered["text"])).endswith("assistant\n<think>First")


@run_eagerly()
def test_rendered_tensors_of_format_2_are_accepted():
    rendered = {
        "text": tf.ragged.constant([["<|turn|>", "Q<|end|>", "A", "<|end|>"]]),
        "is_trusted": tf.ragged.constant([[True, False, False, True]]),
        "is_trained": tf.ragged.constant([[False, False, True, True]]),
        "is_prompt": tf.constant([False]),
    }
    example = get_preprocessor("headers")(rendered)
    assert decode_trained(example) == ["A<|end|>"]
    assert unpad_ids(example[0])[0].count(get_tokenizer().token_to_id("<|end|>")) == 1


def test_packed_rows_contain_whole_conversations_with_their_weights():
    conversations = draw_conversations(300)
    features, labels, weights = get_preprocessor("headers")(conversations)
    columns = (
        tf.ragged.boolean_mask(column, features["padding_mask"]).to_list()
        for column in (features["token_ids"], labels, weights)
    )
    expected = sorted(zip(*columns, strict=True))
    chat = get_preprocessor("headers", 4 * max(len(ids) for ids, _, _ in expected))
    for tensors in (chat.render(conversations), convert_to_tensors(conversations)):
        rows = chat.pack(tf.data.Dataset.from_tensor_slices(tensors))
        features, labels, weights = next(iter(rows.batch(999)))
        mask = features["padding_mask"]
        starts = tf.where(features["position_ids"][mask] == 0)[:, 0]
        columns = (
            tf.RaggedTensor.from_row_starts(column[mask], starts).to_list()
            for column in (features["token_ids"], labels, weights)
        )
        assert sorted(zip(*columns, strict=True)) == expected
        assert np.mean(mask[:-1]) > 0.95


def test_pack_raises_if_the_features_cannot_separate_examples():
    chat = get_preprocessor("headers", 99, features=("token_ids", "padding_mask"))
    with pytest.raises(ValueError, match="build_packed_model"):
        chat.pack(tf.data.Dataset.from_tensor_slices(chat.render(CONVERSATIONS)))
