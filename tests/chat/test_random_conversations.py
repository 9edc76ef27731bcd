"""Compares random conversations with transformers, and their weights with a prefix-based oracle.

The environment variable CHAT_TEMPLATES names a directory of more .jinja files to test, and
CONVERSATIONS sets the number of conversations per template.
"""

import itertools
import os
import random
import re
from pathlib import Path

import jinja2
import pytest
import tensorflow as tf
import transformers

import keras_tok
from tests.chat import templates
from tests.chat.templates import TOOLS, build_call

DIRECTORY = os.environ.get("CHAT_TEMPLATES")
SOURCES = templates.TEMPLATES | {
    path.stem: path.read_text("utf-8")
    for path in (sorted(Path(DIRECTORY).glob("*.jinja")) if DIRECTORY else ())
}
CONVERSATION_COUNT = int(os.environ.get("CONVERSATIONS", 40))
MARKUP = r"<[|｜][^<>\s'\"+{]*[|｜]>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>|</?tool_\w+>"
# Each text contains a unique word, with U for the user, system and tools, or A for the assistant.
UNIQUE_WORD = re.compile(r"[UA]\d+q")


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    markup = {token for source in SOURCES.values() for token in re.findall(MARKUP, source)}
    tokenizer = templates.get_tokenizer().with_added_tokens(sorted(markup))
    directory = tmp_path_factory.mktemp("chat")
    tokenizer.save_pretrained(directory)
    encoder = keras_tok.ChatPreprocessor(tokenizer, None, chat_template=SOURCES["headers"])
    return encoder, transformers.AutoTokenizer.from_pretrained(directory)


def draw_conversation(rng):
    counter = itertools.count()

    def draw_text(letter):
        text_format = rng.choice(
            ["{}", "{}", "{} tea.", " {} ", "\n{}\n", "thé <b>{}</b> <", '"{}"\\']
        )
        return text_format.format(f"{letter}{next(counter)}q")

    def draw_message(role):
        letter = "A" if role == "assistant" else "U"
        parts = [{"type": "text", "text": draw_text(letter)} for _ in range(rng.randint(1, 2))]
        content = rng.choices([draw_text(letter), "", parts], [8, 1, 2])[0]
        return {"role": role, "content": content} | rng.choice([{}, {"tool_calls": None}])

    def draw_reasoning():
        key = rng.choice(["reasoning_content", "thinking", "reasoning"])
        return rng.choice([{}, {}, {key: draw_text("A")}, {key: None}])

    messages = [draw_message("system")] * (rng.random() < 0.4)
    has_tools = rng.random() < 0.5
    for _ in range(rng.randint(1, 3)):
        messages.append(draw_message("user"))
        for _ in range(rng.choice([0, 1, 2]) * has_tools):
            calls = [
                build_call(name, {"cups": draw_text("A")}, f"{next(counter):09}")
                for name in ("brew", "pour")[: rng.choice([1, 1, 2])]
            ]
            content = rng.choice([None, "", draw_text("A")])
            reasoning = {} if content else draw_reasoning()
            messages.append(templates.assistant(content, tool_calls=calls, **reasoning))
            messages += [draw_message("tool") | {"tool_call_id": call["id"]} for call in calls]
        messages.append(draw_message("assistant") | draw_reasoning())
        if rng.random() < 0.15:
            messages[-1] = templates.assistant(f"<think>{draw_text('A')}</think>{draw_text('A')}")
    return messages, rng.choice([TOOLS, TOOLS, None]) if has_tools else None


def convert_contents(messages, convert):
    return [m | {"content": m["content"] and convert(m["content"])} for m in messages]


def join_parts(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def wrap_string(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Reference:
    def __init__(self, tokenizer, source, tools):
        self.tokenizer, self.options = tokenizer, {"chat_template": source, "tools": tools}

    def render(self, messages, **options):
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, **self.options, **options
            )
        except (jinja2.TemplateError, TypeError):
            return None

    def select_content_types(self, messages):
        """Converts each content that transformers would drop, or write as its `repr`."""
        selected = convert_contents(messages, join_parts)
        words = self.find_words(selected)
        if self.find_words(convert_contents(selected, wrap_string)) > words:
            return convert_contents(messages, wrap_string)
        for index, message in enumerate(messages):
            if message == selected[index]:
                continue
            original = [*selected[:index], message, *selected[index + 1 :]]
            if (original_words := self.find_words(original)) >= words:
                selected, words = original, original_words
        return selected

    def find_words(self, messages):
        text = self.render(messages)
        is_valid = text is not None and not re.search("['\"]text['\"]", text)
        return {"", *UNIQUE_WORD.findall(text)} if is_valid else set()

    def find_reply(self, messages, index, stop_tokens):
        """Returns the span of what follows `messages[:index]` and their generation prompt."""
        text = self.render(messages)
        prompt = self.render(messages[:index], add_generation_prompt=True)
        if prompt is None:
            return None
        # Earlier turns may be rendered differently, so the two are aligned at their last word.
        shared_words = [word for word in UNIQUE_WORD.findall(prompt) if word in text]
        previous_message_words = UNIQUE_WORD.findall(repr(messages[max(index - 1, 0)]))
        if not shared_words or shared_words[-1] not in previous_message_words:
            if not text.startswith(prompt):
                return None
            start = position = 0
        else:
            start, position = text.rindex(shared_words[-1]), prompt.rindex(shared_words[-1])
        while position < len(prompt) and start < len(text):
            if prompt[position] == text[start]:
                start, position = start + 1, position + 1
            elif text[start].isspace() and text[start:].lstrip()[:9] == prompt[position:][:9]:
                start += 1
            else:
                break
        stops = re.finditer("|".join(map(re.escape, stop_tokens)), text)
        return start, next((stop.end() for stop in stops if stop.end() > start), len(text))

    def compute_mask(self, messages, stop_tokens):
        """Returns the mask of the last reply's trained tokens, or None if it is ambiguous."""
        index = max(i for i, message in enumerate(messages) if message["role"] == "assistant")
        span = self.find_reply(messages, index, stop_tokens)
        offsets = self.tokenizer(
            self.render(messages), add_special_tokens=False, return_offsets_mapping=True
        )["offset_mapping"]
        return span and [start < span[1] and end > span[0] for start, end in offsets]


def encode_with_mask(encoder, rendered):
    features, _, weights = encoder(rendered)
    (ids,) = templates.unpad_ids(features)
    return ids, [False, *(weights[0].numpy() > 0)[: len(ids) - 1].tolist()]


@pytest.mark.parametrize("name", SOURCES)
def test_ids_and_weights_match_the_reference(name, tokenizers):
    encoder, reference_tokenizer = tokenizers
    source, rng = SOURCES[name], random.Random(name)
    chat, last_turn = (
        keras_tok.ChatPreprocessor(
            encoder.tokenizer, None, chat_template=source, last_turn_only=flag
        )
        for flag in (False, True)
    )
    stop_tokens = list(map(encoder.tokenizer.id_to_token, chat.stop_token_ids))
    has_generation_tags, checked_count, mask_count = "endgeneration" in source, 0, 0
    for _ in range(CONVERSATION_COUNT):
        messages, tools = draw_conversation(rng)
        reference = Reference(reference_tokenizer, source, tools)
        converted = reference.select_content_types(messages)
        text = reference.render(converted)
        try:
            ids, mask = encode_with_mask(encoder, chat.render([messages], tools))
        except ValueError as error:
            calls = [call for message in messages for call in message.get("tool_calls") or ()]
            drops_call = text and any(
                UNIQUE_WORD.search(repr(call))[0] not in text for call in calls
            )
            drops_tools = tools and text == Reference(reference_tokenizer, source, None).render(
                converted
            )
            assert text is None or drops_call or drops_tools, error
            continue
        if text is None:  # Converting the contents may be enough for the template to accept them.
            continue
        checked_count += 1
        assert encoder.tokenizer.detokenize(ids) == text
        expected = reference_tokenizer.apply_chat_template(
            converted, return_assistant_tokens_mask=has_generation_tags, **reference.options
        )
        assert ids == expected["input_ids"]

        runs = itertools.groupby(zip(mask, ids, strict=True), lambda pair: pair[0])
        trained = [[id_ for _, id_ in run] for is_trained, run in runs if is_trained]
        trained = encoder.tokenizer.detokenize(tf.ragged.constant(trained).to_list())
        replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        assert len(trained) == len(replies)
        assert UNIQUE_WORD.findall("".join(trained)) == [
            w for w in UNIQUE_WORD.findall(text) if w[0] == "A"
        ]
        if has_generation_tags:
            assert mask == list(map(bool, expected["assistant_masks"]))
            mask_count += 1
            continue
        # The reply is followed by one message, since its stop token may belong to that message.
        end = rng.choice(replies) + rng.choice([1, 2])
        expected_mask = reference.render(converted[:end]) and reference.compute_mask(
            converted[:end], [*stop_tokens]
        )
        is_final_end = end > len(messages) or messages[end - 1]["role"] == "assistant"
        if expected_mask and (is_final_end or "<|return|>" not in source):
            _, actual_mask = encode_with_mask(encoder, last_turn.render([messages[:end]], tools))
            assert actual_mask == expected_mask, messages[:end]
            mask_count += 1
    assert checked_count >= CONVERSATION_COUNT // 8
    assert mask_count >= checked_count // 3
