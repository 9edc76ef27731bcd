"""The sample weights of a conversation's tokens, and the stop token ids."""

import json

import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests import models
from tests.chat.templates import (
    TEMPLATES,
    TOOLS,
    assistant,
    build_call,
    build_message,
    convert_to_tensors,
    decode_trained,
    draw_conversations,
    encode_rendered,
    get_preprocessor,
    get_tokenizer,
    system,
    user,
)
from tests.harness import convert_to_python, run_eagerly

CALL = f"<call>{json.dumps(build_call()['function'])}</call>"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TWO_EXCHANGES = [user("One?"), assistant("One."), user("Two?"), assistant("Two.")]


def find_trained_text(name, messages, tools=None, **options):
    rendered = get_preprocessor(name, **options).render([messages], tools)
    return decode_trained(encode_rendered(rendered))[0]


@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        ("channels", {"thinking": "Hm"}, "analysis<|text|>Hm<|end|>"),
        ("channels", {"content": "Hm"}, "analysis<|text|>Hm<|end|>"),
        ("channels", {"reasoning_content": "Hm"}, "analysis<|text|>Hm<|end|>"),
        ("no end token", {}, f"\n<think></think>\n{CALL}<|result|>"),
        ("always prompts", {"reasoning": "Hm"}, f"Hm</think>{CALL}<|end|>"),
        ("reasoning", {"thinking": "Hm"}, f"<think>Hm</think>{CALL}<|end|>"),
        ("reasoning", {"reasoning": "Hm", "content": None}, f"<think>Hm</think>{CALL}<|end|>"),
        ("marked reasoning", {"thinking": "Hm"}, f"Hm</think>{CALL}<|end|>"),
        ("requires tools", {}, f"{CALL}<|end|>"),
    ],
)
def test_tool_call_and_reasoning_are_trained_and_result_is_not(name, keys, expected):
    if name == "channels":
        call = '<|turn|>assistant to=brew<|text|>{"cups": 2}<|call|>'
        expected = f"<|channel|>{expected}{call}"
    call_message = assistant("", tool_calls=[build_call()]) | keys
    messages = [user("Tea?"), call_message, build_message("tool", "2 cups")]
    assert find_trained_text(name, messages, TOOLS) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("merged system", "A<|end|>"),
        ("no end token", "\n<think></think>\nA"),
        ("reasoning", "<think></think>A<|end|>"),
        ("headers", "A<|end|>"),
        ("parts only", " A<|end|>"),
    ],
)
def test_text_parts_are_encoded_like_strings(name, expected):
    messages = [system("Be brief."), user("Q"), assistant("A")]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    render = get_preprocessor(name).render
    assert convert_to_python(encode_rendered(render([parts]))) == convert_to_python(
        encode_rendered(render([messages]))
    )
    assert find_trained_text(name, parts) == expected


def test_reply_to_empty_message_is_trained():
    assert find_trained_text("stateful", [user(""), assistant("<think>T</think>A")]) == "A</s>"


def test_reply_as_first_message_is_trained_without_default_system_message():
    assert find_trained_text("role tokens", [assistant("Hello.")]) == "Hello.<|end|>"


def test_alias_of_assistant_role_is_trained():
    trained = find_trained_text("always prompts", [user("Q"), build_message("chatbot", "A")])
    assert trained == "<|text|>A<|/text|><|end|>"


def test_generation_prompt_may_depend_on_the_messages():
    template = (
        "{% for m in messages %}<|turn|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant:"
        "{{ 'Sure' if 'please' in messages[-1].content }}{% endif %}"
    )
    chat = keras_tok.ChatPreprocessor(get_tokenizer(), None, chat_template=template)
    rendered = chat.render([[user(text), assistant("Sure!")] for text in ("tea please", "tea")])
    assert decode_trained(encode_rendered(rendered)) == ["!<|end|>", "Sure!<|end|>"]


def test_turn_that_cannot_be_located_raises():
    template = "{% set text = messages | map(attribute='content') | reverse | join %}{{ text }}"
    chat = keras_tok.ChatPreprocessor(get_tokenizer(), None, chat_template=template)
    with pytest.raises(ValueError, match=r"Message 1 of conversation 0 .* cannot be located"):
        chat.render(TWO_EXCHANGES)


@pytest.mark.hub
@run_eagerly()
def test_end_marker_that_is_not_a_token_is_trained_and_has_no_stop_id():
    chat = keras_tok.ChatPreprocessor(models.load_pretrained("gpt2"), None, chat_template=CHATML)
    example = chat([[user("Who?"), assistant("An owl.")]])
    assert decode_trained(example, chat.tokenizer) == ["An owl.<|im_end|>"]
    with pytest.raises(ValueError, match=r"with_added_tokens\(\['<\|im_end\|>'\]"):
        _ = chat.stop_token_ids


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("channels", ["<|return|>", "<|call|>"]),
        ("no end token", ["<|user|>", "<|result|>"]),
        ("always prompts", ["<|end|>"]),
        ("role tokens", ["<|end|>", "</s>"]),
        ("plain headers", ["</s>"]),
        ("accumulated", ["<|end|>"]),
    ],
)
def test_stop_ids_are_the_tokens_that_end_a_final_turn(name, expected):
    assert list(map(get_tokenizer().id_to_token, get_preprocessor(name).stop_token_ids)) == expected


def test_stop_ids_include_the_generation_config_after_saving(tmp_path):
    get_tokenizer().save_pretrained(tmp_path / "model")
    pad, end, return_, call = map(
        get_tokenizer().token_to_id, ["<pad>", "<|end|>", "<|return|>", "<|call|>"]
    )
    config = {"eos_token_id": [pad, end, 10**6]}  # In this template, `end` ends the reasoning.
    (tmp_path / "model/generation_config.json").write_text(json.dumps(config))
    keras_tok.from_pretrained(tmp_path / "model").save_pretrained(tmp_path / "copy")
    tokenizer = keras_tok.from_pretrained(tmp_path / "copy")
    tokenizer = type(tokenizer).from_config(tokenizer.get_config())
    chat = keras_tok.ChatPreprocessor(tokenizer, chat_template=TEMPLATES["channels"])
    assert chat.stop_token_ids == [return_, call, pad]
    causal = keras_tok.CausalLMPreprocessor(tokenizer)
    assert causal.stop_token_ids == [tokenizer.end_token_id, pad, end]


@pytest.mark.parametrize("name", ["headers", "role tokens", "marked"])
def test_train_on_adds_the_contents_and_ends_of_other_roles(name):
    conversations = draw_conversations(30)
    trim = str.strip if name == "headers" else str
    ends = {"user": "<|end|>", "assistant": "<|end|>\n" if name == "marked" else "<|end|>"}
    expected = [
        "".join(trim(m["content"]) + ends[m["role"]] for m in messages if m["role"] in ends)
        for messages in conversations
    ]
    rendered = get_preprocessor(name, train_on=("user", "assistant")).render(conversations)
    assert decode_trained(encode_rendered(rendered)) == expected


@pytest.mark.parametrize("name", ["headers", "marked"])
def test_message_weight_scales_its_turn(name):
    weights = [0, 0.5, 0, 0, 0, 2]
    messages = [*TWO_EXCHANGES, user("Three?"), assistant("Three.")]
    messages = [m | {"weight": float(w)} for m, w in zip(messages, weights, strict=True)]
    chat, end = get_preprocessor(name), "<|end|>\n" if name == "marked" else "<|end|>"
    with run_eagerly():
        _, labels, actual = example = chat([messages], sample_weight=[3])
    for weight, text in ((1.5, "One."), (6, "Three.")):
        assert chat.tokenizer.detokenize(labels[actual == weight].numpy()) == text + end
    assert set(np.unique(actual)) == {0, 1.5, 6}
    tensors = convert_to_tensors([messages], ("role", "content", "weight"))
    assert convert_to_python(chat(tensors, sample_weight=[3])) == convert_to_python(example)


@pytest.mark.parametrize("weight", [-1, "1", float("inf")])
def test_invalid_weight_raises(weight):
    with pytest.raises(ValueError, match=r"Message 1 of conversation 0.*weight="):
        get_preprocessor("headers").render([user("Q"), assistant("A", weight=weight)])


def test_weight_on_untrained_role_raises():
    with pytest.raises(ValueError, match=r"Message 0.*`train_on`"):
        get_preprocessor("headers").render([user("Q", weight=1), assistant("A")])


@run_eagerly()
def test_last_turn_only_trains_the_last_reply():
    chat = get_preprocessor("headers", last_turn_only=True)
    conversations = [TWO_EXCHANGES, TWO_EXCHANGES[:3]]
    for inputs in (conversations, convert_to_tensors(conversations)):
        assert decode_trained(chat(inputs)) == ["Two.<|end|>", "One.<|end|>"]


def test_only_the_completion_is_trained():
    chat, prompt, completion = get_preprocessor("headers"), TWO_EXCHANGES[:3], TWO_EXCHANGES[3:]
    example = chat([prompt], [completion])
    assert decode_trained(example) == ["Two.<|end|>"]
    assert convert_to_python(example[0]) == convert_to_python(chat([TWO_EXCHANGES])[0])
    prompts, completions = convert_to_tensors([prompt]), convert_to_tensors([completion])
    for arguments in [
        (([prompt], [completion]),),
        ([(prompt, completion)],),
        ([prompt], ["Two."]),
        (chat.render(([prompt], [completion])),),
        (prompts, completions),
        (prompts, tf.constant(["Two."])),
    ]:
        assert convert_to_python(chat(*arguments)) == convert_to_python(example)
    assert convert_to_python(chat(prompt, completion)[2]) == convert_to_python(example[2][0])
    with pytest.raises(ValueError, match="for 1 prompts"):
        chat([prompt], [completion, completion])
    with pytest.raises(ValueError, match="rendered already"):
        chat(chat.render([prompt]), [completion])


def test_numeric_labels_are_replaced_by_the_next_tokens():
    chat = get_preprocessor("headers")
    for labels in ([1], np.array([1]), tf.constant([1.0])):
        assert convert_to_python(chat([TWO_EXCHANGES], labels)) == convert_to_python(
            chat([TWO_EXCHANGES])
        )
