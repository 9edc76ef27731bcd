"""Decodes ids one at a time, after a prompt and up to a stop string."""

import bisect
import codecs
import operator
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import SupportsIndex

import tensorflow as tf

from keras_tok.layers.tensors import convert_to_integers
from keras_tok.layers.tracing import run_on_cpu
from keras_tok.layers.types import NumberInput
from keras_tok.ops.decoder import Detokenizer
from keras_tok.ops.token_texts import apply_to_rows
from keras_tok.spec.decoders import StripDecoder


class DecodeStream:
    """Decodes ids one at a time. `Tokenizer.decode_stream` creates it.

    The results of `step` and `flush` join to the text that the ids add to the prompt in
    `detokenize`, up to the first stop string.
    """

    _is_stopped: bool
    _is_flushed: bool

    def __init__(
        self,
        detokenizer: Detokenizer,
        skipped_tokens: Mapping[int, str],
        prompt_ids: NumberInput | None,
        stop_strings: Sequence[str],
    ) -> None:
        self._decoder = _IncrementalDecoder(detokenizer, set(skipped_tokens))
        self._stop_ids = _find_stop_ids(stop_strings, skipped_tokens)
        self._matcher = _StopStringMatcher(stop_strings) if stop_strings else None
        self._prompt_ids = _convert_prompt_ids(prompt_ids)
        self._decode_prompt()
        # The end of the prompt's text, which the decoder still buffers when the first id arrives.
        self._prompt_suffix = self._decoder.finish()
        self._restart()

    @property
    def is_stopped(self) -> bool:
        """Whether the text has reached a stop string. `flush` does not reset it."""
        return self._is_stopped

    def step(self, token_id: SupportsIndex) -> str:
        """Returns the new text that no later id can change.

        An incomplete character, and text that may begin a stop string, are buffered. Once the
        stream `is_stopped`, the result is empty. Raises `ValueError` for an id that no token has.
        """
        if self._is_flushed:
            self._restart()
        token_id = operator.index(token_id)
        text = self._decoder.decode(token_id)
        if self._is_stopped:
            return ""
        if token_id in self._stop_ids:
            text = self._filter_text(self._decoder.finish(), is_final=True)
            self._is_stopped = True
            return text
        return self._filter_text(text, is_final=False)

    def flush(self) -> str:
        """Ends the text, and returns what is buffered, such as an incomplete stop string.

        The next `step` starts a new text, with the same prompt and stop strings.
        """
        is_finished, self._is_flushed = self._is_stopped or self._is_flushed, True
        return "" if is_finished else self._filter_text(self._decoder.finish(), is_final=True)

    def _restart(self) -> None:
        self._decode_prompt()
        self._unmatched_prompt, self._buffer = self._prompt_suffix, ""
        self._is_stopped = self._is_flushed = False

    def _decode_prompt(self) -> None:
        self._decoder.reset()
        for token_id in self._prompt_ids:
            self._decoder.decode(token_id)

    def _filter_text(self, text: str, is_final: bool) -> str:
        """Removes the end of the prompt and the stop string from newly decoded `text`."""
        if prompt := self._unmatched_prompt:
            length = len(os.path.commonprefix([prompt, text]))  # noqa: RUF071
            text = text[length:]
            self._unmatched_prompt = "" if text else prompt[length:]
        if self._matcher is None:
            return text
        text = self._buffer + text
        end, self._is_stopped = self._matcher.find_first(text, is_final)
        self._buffer = text[end:]
        return text[:end]


class _StopStringMatcher:
    def __init__(self, stop_strings: Sequence[str]) -> None:
        self._stop_strings = tuple(sorted(stop_strings))
        self._max_length = max(map(len, stop_strings))
        first_characters = "".join({stop_string[0] for stop_string in stop_strings})
        self._first_character_pattern = re.compile(f"[{re.escape(first_characters)}]")

    def find_first(self, text: str, is_final: bool) -> tuple[int, bool]:
        """Returns the first index at which a stop string starts or may start, and whether it does.

        An incomplete match takes precedence over a later, complete one, so that the result does not
        depend on token boundaries. With the stop string "END": "an EN" -> 3, False
        """
        for match in self._first_character_pattern.finditer(text):
            start = match.start()
            if text.startswith(self._stop_strings, start):
                return start, True
            if not is_final and self._is_prefix(text[start : start + self._max_length]):
                return start, False
        return len(text), False

    def _is_prefix(self, text: str) -> bool:
        index = bisect.bisect_left(self._stop_strings, text)
        return index < len(self._stop_strings) and self._stop_strings[index].startswith(text)


class _IncrementalDecoder:
    """Reads the tables of a `Detokenizer`. The results of `decode` and `finish` join to its own."""

    _previous_id: int | None
    _pending_entry: int | None  # An index into the detokenizer's entries.

    def __init__(self, detokenizer: Detokenizer, skipped_ids: Collection[int]) -> None:
        self._detokenizer, self._skipped_ids = detokenizer, skipped_ids
        self._token_texts = detokenizer.token_texts
        self._utf8_decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.reset()

    def reset(self) -> None:
        self._utf8_decoder.reset()
        self._previous_id = self._pending_entry = None
        self._row_steps, self._buffer = list(self._token_texts.row_steps), list[str]()

    def decode(self, token_id: int) -> str:
        """Returns the text that no later id can change."""
        entries, vocabulary_size = self._detokenizer.entries, self._detokenizer.vocabulary_size
        if not (0 <= token_id < vocabulary_size and self._detokenizer.exists[token_id]):
            raise ValueError(
                f"Received the id {token_id}, which no token has in this vocabulary of size "
                f"{vocabulary_size}. Omit it."
            )
        previous_id, token_texts = self._previous_id, self._token_texts
        if token_id in self._skipped_ids or (token_texts.drops_repeats and token_id == previous_id):
            return ""
        self._previous_id = token_id
        is_first = previous_id is None or (
            token_id == token_texts.mask_id and entries[previous_id][-1:].isspace()
        )
        entry = token_id + vocabulary_size * is_first
        if not token_texts.varies_at_end:
            return self._decode_bytes(entries[entry])
        pending_entry, self._pending_entry = self._pending_entry, entry  # It may be the last.
        return "" if pending_entry is None else self._decode_bytes(entries[pending_entry])

    @run_on_cpu
    def finish(self) -> str:
        """Returns the buffered text. Call `reset` before the next id."""
        entries, vocabulary_size = self._detokenizer.entries, self._detokenizer.vocabulary_size
        entry = self._pending_entry
        last_bytes = b"" if entry is None else entries[entry + 2 * vocabulary_size]
        text = self._decode_bytes(last_bytes, is_final=True)
        if not self._row_steps:
            return text
        rows = tf.constant(["".join(self._buffer)])
        for step in self._row_steps:
            rows = apply_to_rows(step, rows)
        return text + rows[0].numpy().decode()

    def _decode_bytes(self, data: bytes, is_final: bool = False) -> str:
        """Returns the text of `data`, except for what a decoder of the whole text may change."""
        text = self._utf8_decoder.decode(data, is_final)
        if not self._row_steps:
            return text
        self._buffer.append(text)
        match self._row_steps:
            case [StripDecoder(content, start, stop)]:
                buffered = "".join(self._buffer)
                if len(buffered) > start:
                    buffered = buffered[:start].lstrip(content) + buffered[start:]
                    end = max(len(buffered.rstrip(content)), len(buffered) - stop)
                    self._row_steps = [StripDecoder(content, 0, stop)] if stop else []
                    self._buffer = [buffered[end:]]
                    return buffered[:end]
        return ""


@run_on_cpu
def _convert_prompt_ids(prompt_ids: NumberInput | None) -> list[int]:
    if prompt_ids is None:
        return []
    ids = convert_to_integers(prompt_ids, "`prompt_ids`")
    if ids.shape.rank != 1:
        raise ValueError(
            f"Received `prompt_ids` of shape {ids.shape}. Expected the ids of one prompt, with one "
            "axis. Create a stream for each row of a batch."
        )
    return ids.numpy().tolist()


def _find_stop_ids(stop_strings: Sequence[str], skipped_tokens: Mapping[int, str]) -> set[int]:
    """Returns the skipped tokens that are stop strings, since their text is never decoded."""
    for stop_string in stop_strings:
        for token in skipped_tokens.values():
            if token != stop_string and token in stop_string:
                raise ValueError(
                    f"Received the stop string {stop_string!r} with skip_special_tokens=True, "
                    f"which removes {token!r} from the text. Pass {token!r} alone as a stop "
                    "string, or set `skip_special_tokens=False`."
                )
    return {token_id for token_id, token in skipped_tokens.items() if token in stop_strings}
