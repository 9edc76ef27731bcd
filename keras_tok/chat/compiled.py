"""Renders tensors of roles and contents inside a graph, by a table of separators."""

import enum
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from keras_tok.chat.renderer import Renderer
from keras_tok.chat.separators import Occurrence, SeparatorTable, UnsupportedTemplateError
from keras_tok.chat.structure import Part
from keras_tok.chat.template import SAMPLE
from keras_tok.ops.core import re2
from keras_tok.ops.core.arrays import (
    build_mask,
    build_ragged,
    build_ranges,
    compute_row_ids,
    compute_row_lengths,
    compute_row_splits,
    put,
    repeat,
    select,
    shift_right,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.core.reserved_bytes import SEPARATOR
from keras_tok.ops.core.text import replace_invalid_utf8
from keras_tok.ops.tasks.truncation import NO_EXCHANGE, TokenType

_PYTHON_WHITESPACE = re2.format_character_set(
    point for point in range(0x3001) if chr(point).isspace()
)


class PartTensors(NamedTuple):
    """The `Part`s of a batch of conversations. All but `text` are flat."""

    text: tf.RaggedTensor
    token_types: tf.Tensor
    weights: tf.Tensor
    exchanges: tf.Tensor


class MessageTensors(NamedTuple):
    """The messages of a batch of conversations. All but `roles` are flat."""

    roles: tf.RaggedTensor
    contents: tf.Tensor
    weights: tf.Tensor


class _Source(enum.IntEnum):
    """The message from which a part takes its weight, or its exchange."""

    NONE = 0
    PREVIOUS = 1
    NEXT = 2


class _Entry(NamedTuple):
    text: str
    token_type: int
    weight_source: _Source
    exchange_source: _Source


_EMPTY_ENTRY = _Entry("", TokenType.MARKER, _Source.NONE, _Source.NONE)


class CompiledChatTemplate:
    """Gives the parts that `renderer` would, for a template that has a `SeparatorTable`.

    Each key has entries for its separator's parts, as `renderer` annotates them, and then two for
    the next content: the start of it that the generation prompt holds too, and the rest.
    """

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._table = table = _build_separator_table(renderer)
        entries = [
            list(self._generate_entries(table.occurrences[key])) if key in table.separators else []
            for key in range(table.key_count)
        ]
        self._entry_counts = list(map(len, entries))
        self._entry_columns = list(zip(_EMPTY_ENTRY, *itertools.chain(*entries), strict=True))
        self._trims = [
            key in table.separators and table.separators[key].trims_next_content
            for key in range(table.key_count)
        ]

    def _generate_entries(self, occurrence: Occurrence) -> Iterator[_Entry]:
        """Yields nothing if the renderer rejects the sequence of roles."""
        roles, position = [self._table.roles[i] for i in occurrence.roles], occurrence.position
        messages = [{"role": role, "content": f"{SAMPLE}{i:03}"} for i, role in enumerate(roles)]
        # A part's weight then tells which message it is trained with.
        weights = [
            float(index in (position - 1, position)) * (index + 1) for index in range(len(roles))
        ]
        try:
            variables = {"add_generation_prompt": occurrence.is_prompt}
            parts = self._renderer.render(messages, weights, variables, "a sample")
        except ValueError:
            return
        content_indices = [index for index, part in enumerate(parts) if SAMPLE in part.text]
        if [parts[index].text for index in content_indices] != [m["content"] for m in messages]:
            return
        previous_exchange = sum(
            role == "user" and before != "user"
            for before, role in itertools.pairwise(["", *roles[:position]])
        )

        def build_entry(part: Part) -> _Entry:
            weight_sources = {0: _Source.NONE, position + 1: _Source.NEXT}
            exchange_sources = {previous_exchange: _Source.PREVIOUS, NO_EXCHANGE: _Source.NONE}
            return _Entry(
                part.text,
                part.token_type,
                weight_sources.get(int(part.weight), _Source.PREVIOUS),
                exchange_sources.get(part.exchange, _Source.NEXT),
            )

        start, end = [-1, *content_indices, len(parts)][position : position + 2]
        yield from map(build_entry, parts[start + 1 : end])
        content = build_entry(parts[end])._replace(text="") if end < len(parts) else _EMPTY_ENTRY
        yield content._replace(token_type=TokenType.MARKER, weight_source=_Source.NONE)
        yield content

    def compute_message_weights(
        self, messages: MessageTensors, trained_roles: Collection[str], last_turn_only: bool
    ) -> MessageTensors:
        """Sets the weights of the messages that are not trained to 0."""
        roles, weights = messages.roles, messages.weights
        is_valid = tf.math.is_finite(weights) & (weights >= 0)
        weights = assert_condition(
            weights,
            tf.reduce_all(is_valid),
            "Received the message weight ",
            tf.reduce_sum(select(weights, ~is_valid)[:1]),
            ". Expected a finite number of at least 0.",
        )
        is_trained = tf.reduce_any(tf.equal(roles.values[:, None], sorted(trained_roles)), 1)
        if last_turn_only:
            row_splits = tf.cast(roles.row_splits, tf.int32)
            counts = compute_row_splits(tf.cast(is_trained, tf.int32))
            is_trained &= tf.equal(counts[1:], repeat(take(counts, row_splits[1:]), row_splits))
        return messages._replace(weights=tf.where(is_trained, weights, 0.0))

    def render(
        self, messages: MessageTensors, *, add_generation_prompt: bool, continue_final_message: bool
    ) -> PartTensors:
        table, row_splits = self._table, tf.cast(messages.roles.row_splits, tf.int32)
        role_indices = self._look_up_roles(messages.roles.values, row_splits)
        # There is one separator before each message, and one after the last.
        positions, separator_splits = build_ranges(0, compute_row_lengths(row_splits) + 1)
        first_messages = repeat(row_splits[:-1], separator_splits)
        is_last = build_mask(separator_splits[1:] - 1, separator_splits[-1])
        next_positions = positions - tf.cast(is_last, tf.int32)
        previous_messages = first_messages + tf.maximum(positions - 1, 0)
        next_messages = first_messages + next_positions
        keys = table.compute_key(
            take(role_indices, first_messages),
            tf.minimum(positions, 2 + positions % 2),
            take(role_indices, previous_messages),
            tf.where(
                is_last, len(table.roles) + add_generation_prompt, take(role_indices, next_messages)
            ),
        )
        entry_counts = take(tf.constant(self._entry_counts), keys)
        entry_counts = assert_condition(
            entry_counts,
            tf.reduce_all(entry_counts > 0),
            *_name_first_message(entry_counts <= 0, next_positions, separator_splits),
            " has a role that the chat template does not render at that position.",
        )
        first_entries = take(compute_row_splits(tf.constant(self._entry_counts)), keys) + 1
        if continue_final_message:  # Only the two empty entries of the last separator stay.
            first_entries += tf.where(is_last, entry_counts - 2, 0)
            entry_counts = tf.where(is_last, 2, entry_counts)
        entries, entry_splits = build_ranges(first_entries, first_entries + entry_counts)
        text, token_types, weight_sources, exchange_sources = (
            take(tf.constant([int(x) if isinstance(x, int) else x for x in column]), entries)
            for column in self._entry_columns
        )

        def gather(sources: tf.Tensor, message_values: tf.Tensor) -> tf.Tensor:
            """Returns for each part the value of its source message, or 0."""
            choices = [take(message_values, each) for each in (previous_messages, next_messages)]
            choices = tf.reshape(tf.stack([tf.zeros_like(choices[0]), *choices], 1), [-1])
            return take(choices, len(_Source) * compute_row_ids(entry_splits) + sources)

        roles = messages.roles.values
        contents = tf.where(
            is_last, "", take(replace_invalid_utf8(messages.contents), next_messages)
        )
        if any(self._trims):
            contents = tf.where(take(tf.constant(self._trims), keys), _strip(contents), contents)
        is_reply = tf.equal(take(roles, next_messages), "assistant")
        text = self._insert_contents(text, contents, is_reply, entry_splits[1:] - 1)
        parts = PartTensors(
            build_ragged(text, take(entry_splits, separator_splits)),
            token_types,
            gather(weight_sources, messages.weights),
            gather(exchange_sources, _number_exchanges(roles, row_splits)),
        )
        return _split_at_marks(parts) if self._renderer.turn_tokens.marks else parts

    def _insert_contents(
        self, text: tf.Tensor, contents: tf.Tensor, is_reply: tf.Tensor, indices: tf.Tensor
    ) -> tf.Tensor:
        """Puts `contents` into `text` at `indices`, with separator bytes around marks."""
        if pattern := self._format_prefill_pattern():
            rest = tf.strings.regex_replace(contents, pattern, "", replace_global=False)
            rest = tf.where(is_reply, rest, contents)
            lengths = tf.strings.length(contents) - tf.strings.length(rest)
            prefills = tf.strings.substr(contents, tf.zeros_like(lengths), lengths)
            text, contents = put(text, indices - 1, prefills), rest
        if marks := self._renderer.turn_tokens.marks:
            rewrite = SEPARATOR + rb"\0" + SEPARATOR
            delimited = tf.strings.regex_replace(contents, re2.format_longest_match(marks), rewrite)
            contents = tf.where(is_reply, delimited, contents)
        return put(text, indices, contents)

    def _format_prefill_pattern(self) -> str | None:
        """Matches what a reply may share with the end of the generation prompt, as `<think>`."""
        template, locator = self._renderer.template, self._renderer.reply_locator
        messages = [template.build_message("user"), template.build_message("assistant", SAMPLE)]
        rendering = template.render_sample(messages)
        if template.jinja.has_generation_blocks or not rendering or 1 not in rendering.turns:
            return None
        header = rendering.text[slice(*rendering.turns[1])].partition(SAMPLE)[0]
        prompt = locator.get_generation_prompt(messages, {}, 1)
        prefill = prompt.removeprefix(header) if prompt.startswith(header) else ""
        units = [
            re2.escape_literal(match[0]) for match in re.finditer(locator.unit_pattern, prefill)
        ]
        return f"^(?:{'(?:'.join(units)}{')?' * len(units)}" if units else None

    def _look_up_roles(self, roles: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
        matches = tf.equal(roles[:, None], self._table.roles)
        is_unknown, (positions, _) = (
            ~tf.reduce_any(matches, 1),
            build_ranges(0, compute_row_lengths(row_splits)),
        )
        indices = assert_condition(
            tf.argmax(matches, 1, tf.int32),
            ~tf.reduce_any(is_unknown),
            *_name_first_message(is_unknown, positions, row_splits),
            *(" has the role ", tf.strings.reduce_join(select(roles, is_unknown)[:1])),
            f". Expected one of {self._table.roles}.",
        )
        has_messages = tf.reduce_all(compute_row_lengths(row_splits) > 0)
        return assert_condition(
            indices, has_messages, "Received a conversation with 0 messages. Expected at least 1."
        )


def _build_separator_table(renderer: Renderer) -> SeparatorTable:
    # Some templates, such as Llama 3.1's, inspect only the results of tools.
    roles, reason = renderer.template.roles, None
    for excluded in ((), ("tool",), ("tool", "developer")):
        try:
            return SeparatorTable(renderer.template, [r for r in roles if r not in excluded])
        except UnsupportedTemplateError as error:
            reason = error
    raise ValueError(
        f"This chat template cannot run on tensors of roles and contents: {reason}. Pass the "
        "conversations to `render` in Python, and use the tensors that it returns."
    )


def _number_exchanges(roles: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """[system, user, assistant, user, user] -> [0, 1, 1, 2, 2]"""
    is_user = tf.equal(roles, "user")
    is_first = build_mask(row_splits, tf.size(roles) + 1)[:-1]
    counts = compute_row_splits(tf.cast(is_user & (is_first | ~shift_right(is_user)), tf.int32))
    return counts[1:] - repeat(take(counts, row_splits[:-1]), row_splits)


def _split_at_marks(parts: PartTensors) -> PartTensors:
    """Splits the parts at separator bytes. Every second piece of a part is a marker."""
    pieces = tf.strings.split(parts.text.values, SEPARATOR)
    piece_splits = tf.cast(pieces.row_splits, tf.int32)
    token_types, weights, exchanges = (
        take(each, compute_row_ids(piece_splits)) for each in parts[1:]
    )
    is_mark = tf.equal(build_ranges(0, compute_row_lengths(piece_splits))[0] % 2, 1)
    return PartTensors(
        build_ragged(pieces.values, take(piece_splits, parts.text.row_splits)),
        tf.where(is_mark, int(TokenType.MARKER), token_types),
        weights,
        exchanges,
    )


def _name_first_message(mask: tf.Tensor, positions: tf.Tensor, row_splits: tf.Tensor) -> list[Any]:
    """Returns the start of an error message about the first message in `mask`."""
    index, row = (
        tf.reduce_sum(select(each, mask)[:1]) for each in (positions, compute_row_ids(row_splits))
    )
    return ["Message ", index, " of conversation ", row]


def _strip(strings: tf.Tensor) -> tf.Tensor:
    for pattern in (f"^{_PYTHON_WHITESPACE}+", f"{_PYTHON_WHITESPACE}+$"):
        strings = tf.strings.regex_replace(strings, pattern, "", replace_global=False)
    return strings
