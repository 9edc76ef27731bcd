"""Classifies the tokens that a chat template writes: which stop generation, and which are marks."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_tok.chat.escaping import format_token_pattern
from keras_tok.chat.messages import REASONING_KEYS, Message
from keras_tok.chat.replies import ReplyLocator
from keras_tok.chat.template import OTHER_SAMPLE, SAMPLE, ChatTemplate
from keras_tok.spec import SPACE_SYMBOL, TokenizerSpec

# Data has these in replies, also for models whose template does not mention them.
REASONING_MARKS = ("<think>", "</think>")


def find_control_tokens(templates: Sequence[ChatTemplate], spec: TokenizerSpec) -> frozenset[str]:
    """Returns the special tokens, and the other added tokens that the templates use as markup."""
    texts = list(REASONING_MARKS)
    for template in templates:
        renderings = map(template.render_sample, _generate_sample_conversations(template))
        texts += [template.jinja.literals, *(each.text for each in renderings if each)]
    template_text, vocabulary = "\0".join(texts), spec.vocabulary
    markup = (
        token
        for token in (*vocabulary.added_by_content, *spec.list_user_defined_pieces())
        if not token.strip().strip(SPACE_SYMBOL).isalnum()
        and any(map(str.isalpha, token))
        and token in template_text
    )
    return frozenset([*markup, *(token.content for token in vocabulary.added if token.special)])


def _generate_sample_conversations(template: ChatTemplate) -> Iterator[list[Message]]:
    """Yields conversations with each type of turn, as the final one and followed by another."""
    user = template.build_message("user")
    yield [template.build_message("system"), user]
    for reply, following in _generate_sample_replies(template):
        yield [user, reply]
        yield [user, reply, following]


def _generate_sample_replies(template: ChatTemplate) -> Iterator[tuple[Message, Message]]:
    """Yields a plain reply and then the other kinds, each with the message that would follow it."""
    reply, user = template.build_message("assistant", SAMPLE), template.build_message("user")
    yield reply, user
    yield reply | dict.fromkeys(REASONING_KEYS, OTHER_SAMPLE), user
    if call := template.build_tool_call_message(2) or template.build_tool_call_message(1):
        yield call, template.build_message("tool")


@dataclasses.dataclass(frozen=True)
class TurnTokens:
    """What the control tokens mean in an assistant's turn.

    Attributes:
        stop_tokens: The tokens that end a final turn, and then the configured ones, but none that
            precedes a reply's content. There are none if the template's end marker is no token.
        marks: The tokens within a reply that no other turn has, such as `<think>`. A reply's
            content may hold them.
        end_marker: The text between a plain reply's content and the end of its turn.
    """

    stop_tokens: tuple[str, ...]
    marks: frozenset[str]
    end_marker: str


class _SampleReply(NamedTuple):
    text: str
    following_text: str


def classify_turn_tokens(
    template: ChatTemplate,
    locator: ReplyLocator,
    control_tokens: frozenset[str],
    configured_stop_tokens: Sequence[str],
) -> TurnTokens:
    pattern = re.compile(format_token_pattern(control_tokens))

    def render_reply(*messages: Message) -> _SampleReply:
        conversation = [template.build_message("user"), *messages]
        rendering = template.render_sample(conversation)
        variables = template.sample_variables
        span = rendering and locator.find_reply(conversation, variables, rendering, 1)
        if not (rendering and span):
            return _SampleReply("", "")
        return _SampleReply(rendering.text[slice(*span)], rendering.text[span[1] :])

    def find_first_token(text: str) -> str | None:
        return match[0] if (match := pattern.match(text.lstrip())) else None

    def find_last_token(text: str) -> str | None:
        tokens = pattern.findall(text)
        return tokens[-1] if tokens and text.rstrip().endswith(tokens[-1].rstrip()) else None

    samples = [
        (final, render_reply(reply, following))
        for reply, following in _generate_sample_replies(template)
        if (final := render_reply(reply)).text
    ]
    plain_final, plain_followed = samples[0] if samples else (_SampleReply("", ""),) * 2
    end_marker, earlier_end_marker = (
        each.text.partition(SAMPLE)[2] for each in (plain_final, plain_followed)
    )
    if end_marker.strip():
        stops = [find_last_token(final.text) for final, _ in samples]
        # The end of an earlier turn counts only if a final one has it too; gpt-oss's does not.
        earlier_end = find_last_token(earlier_end_marker)
        stops.insert(0, earlier_end if earlier_end and earlier_end in end_marker else None)
    elif earlier_end_marker.strip():  # The template leaves a final turn open.
        end_marker = earlier_end_marker
        stops = [find_last_token(followed.text) for _, followed in samples]
    else:  # A turn has no end marker, so the first token of the next turn ends it.
        stops = [find_first_token(followed.following_text) for _, followed in samples]
    # An end token may follow the last turn. So may a generation prompt, which starts a turn.
    after_last_turn = find_first_token(plain_final.following_text)
    if after_last_turn != find_first_token(plain_followed.following_text):
        stops.append(after_last_turn)

    inner_tokens = set(control_tokens.intersection(REASONING_MARKS))
    for final, _ in samples:
        before_content, separator, _ = final.text.partition(SAMPLE)
        inner_tokens.update(pattern.findall(before_content) if separator else ())
    reply_tokens = {token for final, _ in samples for token in pattern.findall(final.text)}
    marks = (reply_tokens | inner_tokens) - _find_tokens_of_other_turns(template, pattern)
    stop_tokens = [
        token
        for token in dict.fromkeys([*stops, *configured_stop_tokens])
        if token and token not in inner_tokens
    ]
    return TurnTokens(
        stop_tokens=tuple(stop_tokens) if any(stops) or not samples else (),
        marks=frozenset(marks.difference(stop_tokens)),
        end_marker=end_marker,
    )


def _find_tokens_of_other_turns(template: ChatTemplate, pattern: re.Pattern[str]) -> set[str]:
    """Returns the tokens in the turns of users, tools and the system."""
    tokens: set[str] = set()
    for messages in _generate_sample_conversations(template):
        if rendering := template.render_sample(messages):
            for index, (start, end) in rendering.turns.items():
                if messages[index]["role"] != "assistant":
                    tokens.update(pattern.findall(rendering.text, start, end))
    return tokens.difference(REASONING_MARKS)
