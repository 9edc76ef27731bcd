"""Small chat templates that imitate those of real models, and test conversations."""

import functools
import random

import tensorflow as tf

import keras_tok
from tests import models
from tests.english import ENGLISH
from tests.texts import SENTENCES

TOKENS = ["<|turn|>", "<|end|>", "<|user|>", "<|assistant|>", "<|system|>", "<|call|>"]
MORE_TOKENS = ["<|result|>", "<|return|>", "<|channel|>", "<|text|>", "<|/text|>"]
MARKS = ["<think>", "</think>", "<call>", "</call>"]
_PROMPT = "{% if add_generation_prompt %}<|turn|>assistant{{ '\n' }}{% endif %}"
_TOOLS = "{% if tools %}<|system|>You can call these tools: {{ tools | tojson }}<|end|>{% endif %}"
_LAST_USER = (
    "{% set ns = namespace(last_user=-1) %}{% for m in messages %}{% if m.role == 'user' %}"
    "{% set ns.last_user = loop.index0 %}{% endif %}{% endfor %}"
)
_SPLIT_REASONING = (
    "{% set reasoning = m.reasoning_content or '' %}"
    "{% if '</think>' in text and not reasoning %}"
    "{% set reasoning = text.split('</think>')[0].split('<think>')[-1] %}"
    "{% set text = text.split('</think>')[-1].lstrip('\n') %}{% endif %}"
)
_CALLS = "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}"
_TEXT_MACRO = (
    "{% macro text_of(content) %}{% if content is string %}{{ content }}{% else %}"
    "{% for part in content %}{{ part.text }}{% endfor %}{% endif %}{% endmacro %}"
)

# These emit only constant text between message contents, so they can be compiled to tensor ops.
STATIC_TEMPLATES = {
    # Like Llama 3's: a list of parts would be rendered as its `repr`.
    "headers": (
        "{{ bos_token }}{% for m in messages %}"
        "{{ '<|turn|>' + m.role + '\n\n' + m.content | trim + '<|end|>' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|turn|>assistant\n\n' }}{% endif %}"
    ),
    # Like Phi-3's and SmolLM2's: a default system message, and an end token after the last turn.
    "role tokens": (
        "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
        "{{ '<|system|>You are an assistant who knows all about tea.<|end|>\n' }}{% endif %}"
        "{{ '<|' ~ m.role ~ '|>' ~ m.content ~ '<|end|>\n' }}{% endfor %}"
        "{{ '<|assistant|>' if add_generation_prompt else eos_token }}"
    ),
    # Like Mistral's: markers that are not tokens, and no generation prompt.
    "plain headers": (
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}"
        "{% elif m.role in ('user', 'system') %}{{ '[INST]' + m.content + '[/INST]' }}{% endif %}"
        "{% endfor %}"
    ),
    # Like Gemma 3's: the system message is in the first user turn, and only its first part is.
    "merged system": (
        "{{ bos_token }}{% set rest = messages %}{% set prefix = '' %}"
        "{% if messages[0].role == 'system' %}{% set rest = messages[1:] %}"
        "{% set first = messages[0].content %}"
        "{% set prefix = (first if first is string else first[0].text) + '\n\n' %}{% endif %}"
        "{% for m in rest %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('Roles must alternate.') }}{% endif %}"
        "{{ '<|turn|>' + ('model' if m.role == 'assistant' else m.role) + '\n' }}"
        "{{ prefix if loop.first }}{% if m.content is string %}{{ m.content | trim }}{% else %}"
        "{% for part in m.content %}{{ '<|text|>' if part.type == 'image' else part.text | trim }}"
        "{% endfor %}{% endif %}{{ '<|end|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|turn|>model\n' }}{% endif %}"
    ),
    # Like SmolVLM's: a string would be rendered as empty text.
    "parts only": (
        "{% for m in messages %}{{ m.role | capitalize }}: {% for part in m.content %}"
        "{{ part['text'] }}{% endfor %}{{ '<|end|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}Assistant:{% endif %}"
    ),
    # Like QwQ's: the generation prompt opens the reasoning.
    "prefilled": (
        "{% for m in messages %}{{ '<|turn|>' + m.role + '\n' + m.content + '<|end|>\n' }}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|turn|>assistant\n<think>\n' }}{% endif %}"
    ),
    "marked": (
        "{% for m in messages %}{{ '<|turn|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content + '<|end|>\n' }}{% endgeneration %}"
        "{% else %}{{ m.content + '<|end|>\n' }}{% endif %}{% endfor %}" + _PROMPT
    ),
}
TEMPLATES = STATIC_TEMPLATES | {
    # Like Qwen 3's: earlier reasoning is dropped, and so is a content that is not a string.
    "reasoning": (
        _TOOLS + _LAST_USER + "{% for m in messages %}{{ '<|turn|>' + m.role + '\n' }}"
        "{% set text = m.content if m.content is string else '' %}{% if m.role == 'assistant' %}"
        + _SPLIT_REASONING
        + "{% if loop.index0 > ns.last_user %}<think>{{ reasoning }}</think>{% endif %}{% endif %}"
        "{{ text }}" + _CALLS + "{{ '<|end|>\n' }}{% endfor %}" + _PROMPT
    ),
    # Like gpt-oss's: `<|end|>` also ends the reasoning, and only the first call is rendered.
    "channels": (
        _TOOLS + "{% for m in messages %}{% if m.role != 'assistant' %}"
        "<|turn|>{{ m.role }}<|text|>{{ m.content + '<|end|>' }}{% else %}"
        "{% set analysis = m.thinking or (m.content if m.tool_calls) %}"
        "{% if analysis and (loop.last or m.tool_calls) %}"
        "<|turn|>assistant<|channel|>analysis<|text|>{{ analysis }}<|end|>{% endif %}"
        "{% if m.tool_calls %}<|turn|>assistant to={{ m.tool_calls[0].function.name }}<|text|>"
        "{{ m.tool_calls[0].function.arguments | tojson }}<|call|>{% else %}"
        "<|turn|>assistant<|channel|>final<|text|>{{ m.content + "
        "('<|return|>' if loop.last and not add_generation_prompt else '<|end|>') }}"
        "{% endif %}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant{% endif %}"
    ),
    # Like GLM's: the next turn's first token ends a reply.
    "no end token": (
        _TEXT_MACRO + _TOOLS + "{% for m in messages %}"
        "{{ '<|result|>' if m.role == 'tool' else '<|' + m.role + '|>' }}"
        "{% set text = text_of(m.content) %}{% if m.role == 'assistant' %}"
        + _SPLIT_REASONING
        + "{{ '\n<think>' + reasoning + '</think>' }}{% endif %}{{ '\n' + text.strip() }}"
        + _CALLS
        + "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
    # Like Command R's: a prompt is always written, and "chatbot" is another name for a role.
    "always prompts": (
        _TOOLS + "{% for m in messages %}{% if m.role in ('assistant', 'chatbot') %}"
        "<|turn|><|assistant|>{% if m.tool_calls %}<think>{{ m.reasoning_content }}</think>"
        + _CALLS
        + "{% else %}<|text|>{{ m.content }}<|/text|>{% endif %}<|end|>"
        "{% elif m.role in ('user', 'system', 'tool') %}"
        "<|turn|><|{{ 'user' if m.role == 'user' else 'system' }}|>{{ m.content }}<|end|>"
        "{% endif %}{% endfor %}<|turn|><|assistant|><think></think>"
    ),
    # Like DeepSeek's: the generation prompt depends on the previous message.
    "stateful": (
        "{% set ns = namespace(after_tool=false) %}{{ bos_token }}{% for m in messages %}"
        "{% if m.role == 'assistant' %}{{ '<|/text|>' if ns.after_tool else '<|assistant|>' }}"
        "{{ (m.content or '').split('</think>')[-1] }}" + _CALLS + "{{ eos_token }}{% else %}"
        "{{ {'user': '<|user|>', 'tool': '<|result|>'}.get(m.role, '') + m.content }}{% endif %}"
        "{% set ns.after_tool = m.role == 'tool' %}{% endfor %}{% if ns.after_tool %}<|/text|>"
        "{% elif add_generation_prompt %}{{ '<|assistant|><think>\n' }}{% endif %}"
    ),
    # Like Mistral NeMo's: the tools precede each user message that equals the last.
    "moving tools": (
        "{% set users = messages | selectattr('role', 'eq', 'user') | list %}{{ bos_token }}"
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content or '' }}"
        + _CALLS
        + "{{ eos_token }}{% else %}{% if tools and m == users[-1] %}"
        "<|system|>{{ tools | tojson }}<|end|>{% endif %}{{ '<|user|>' + m.content }}<|end|>"
        "{% endif %}{% endfor %}"
    ),
    # Like Hermes's: it fails without tools.
    "requires tools": (
        "<|system|>{% for tool in tools %}{{ tool.function.name }} {% endfor %}<|end|>"
        "{% for m in messages %}{{ '<|turn|>' + m.role + '\n' + (m.content or '') }}"
        + _CALLS
        + "<|end|>{% endfor %}"
        + _PROMPT
    ),
    # No loop writes to the output.
    "accumulated": (
        "{% set ns = namespace(text='') %}{% for m in messages %}"
        "{% set ns.text = ns.text + '<|turn|>' + m.role + '\n' + m.content + '<|end|>' %}"
        "{% endfor %}{{ ns.text }}" + _PROMPT
    ),
    "marked reasoning": (
        _TOOLS + "{% for m in messages %}{{ '<|turn|>' + m.role + '\n' }}"
        "{% if m.role == 'assistant' %}<think>{% generation %}{{ m.reasoning_content }}</think>"
        "{{ m.content }}" + _CALLS + "<|end|>{% endgeneration %}"
        "{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|turn|>assistant\n<think>' }}{% endif %}"
    ),
}


def build_tool(name, description="Makes <b>thé</b>."):
    cups = {"type": "integer", "description": "How many."}
    parameters = {"type": "object", "properties": {"cups": cups}, "required": ["cups"]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def build_call(name="brew", arguments=None, call_id="call12345"):
    function = {"name": name, "arguments": arguments or {"cups": 2}}
    return {"type": "function", "id": call_id, "function": function}


def build_message(role, content, **keys):
    return {"role": role, "content": content, **keys}


system, user, assistant = (
    functools.partial(build_message, role) for role in ("system", "user", "assistant")
)
TOOLS = [build_tool("brew"), build_tool("pour")]


@functools.cache
def get_tokenizer():
    return models.build_tiny_tokenizer("byte_pair").with_added_tokens(
        [*TOKENS, *MORE_TOKENS, *MARKS]
    )


@functools.cache
def get_preprocessor(name, sequence_length=None, **options):
    template = TEMPLATES[name]
    return keras_tok.ChatPreprocessor(
        get_tokenizer(), sequence_length, chat_template=template, **options
    )


def encode_rendered(rendered):
    """Encodes rendered conversations. That is independent of the template, so it is traced once."""
    return get_preprocessor("headers")(rendered)


def unpad_ids(features):
    return tf.ragged.boolean_mask(features["token_ids"], features["padding_mask"]).to_list()


def decode_rows(features, tokenizer=None):
    return (tokenizer or get_tokenizer()).detokenize(unpad_ids(features))


def decode_trained(example, tokenizer=None):
    _, labels, weights = example
    ids = tf.ragged.boolean_mask(labels, weights > 0).to_list()
    return (tokenizer or get_tokenizer()).detokenize(ids)


def draw_conversations(count, seed=0):
    rng = random.Random(seed)
    contents = [*SENTENCES, *ENGLISH[:5], "  Tea ", "\nTea\n", "{{ 1 + 1 }} {% raw %}", "a < b <"]

    def draw_conversation():
        roles = ["system"] * rng.randint(0, 1) + ["user", "assistant"] * rng.randint(1, 3)
        return [build_message(role, rng.choice(contents)) for role in roles]

    return [draw_conversation() for _ in range(count)]


def convert_to_tensors(conversations, keys=("role", "content")):
    return {key: tf.ragged.constant([[m[key] for m in c] for c in conversations]) for key in keys}
