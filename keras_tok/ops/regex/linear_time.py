"""Detects regexes for which finding all matches takes quadratic time.

RE2 finds one match in linear time, but may scan far past its end: `a+b|a` scans a whole run of "a"
for each match. Such a pattern is detected by simulating it on periodic probe texts. The period is
one or two characters, or the prefix of a repetition, such as "<!--" for `<!--.*?-->|.`.
"""

import bisect
import functools
from collections.abc import Iterable

from keras_tok.ops.regex.character_sets import CharacterSet
from keras_tok.ops.regex.tree import (
    Alternation,
    Concatenation,
    Node,
    Repetition,
    UnsupportedRegexError,
)

PROBE_REPETITIONS = 24  # The number of periods in a probe text.
_MATCH = 0
# These limits bound the compile time. Patterns of real models use under a tenth of each.
MAX_STATES, _MAX_STATE_VISITS = 20_000, 3_000_000

type _Threads = tuple[int, ...]  # States in descending priority.


class _Automaton:
    """A Thompson NFA. A state has one character set transition, or only epsilon transitions."""

    def __init__(self, tree: Node) -> None:
        self._sets: list[CharacterSet | None] = [None]
        self._transitions: list[list[int]] = [[]]
        self._visit_count = 0
        self.start = self._compute_closure([self._compile_node(tree, _MATCH)])
        self.step = functools.cache(self._step)

    def _add_state(self, members: CharacterSet | None, *targets: int) -> int:
        if len(self._sets) >= MAX_STATES:
            raise UnsupportedRegexError(
                f"more than {MAX_STATES:,} states after expanding its repetition counts"
            )
        self._sets.append(members)
        self._transitions.append(list(targets))
        return len(self._sets) - 1

    def _compile_node(self, node: Node, next_state: int) -> int:
        match node:
            case Concatenation(items):
                return functools.reduce(
                    lambda state, item: self._compile_node(item, state), items[::-1], next_state
                )
            case Alternation(items):
                return self._add_state(
                    None, *(self._compile_node(item, next_state) for item in items)
                )
            case Repetition(item, minimum, maximum, mode):
                order, state = -1 if mode == "lazy" else 1, next_state
                if maximum is None:
                    state = self._add_state(None)
                    self._transitions[state] = [self._compile_node(item, state), next_state][
                        ::order
                    ]
                for _ in range(0 if maximum is None else maximum - minimum):
                    state = self._add_state(
                        None, *[self._compile_node(item, state), next_state][::order]
                    )
                return self._compile_node(Concatenation((item,) * minimum), state)
        assert isinstance(node, CharacterSet)
        return self._add_state(node, next_state)

    def _compute_closure(self, states: list[int]) -> _Threads:
        """Returns the epsilon closure of `states`. A match discards all lower-priority threads."""
        visited: dict[int, None] = {}
        pending = states[::-1]
        while pending and _MATCH not in visited:
            if (state := pending.pop()) not in visited:
                visited[state] = None
                pending += self._transitions[state][::-1] if self._sets[state] is None else []
        self.count_visits(len(visited))
        return tuple(state for state in visited if state == _MATCH or self._sets[state])

    def _step(self, threads: _Threads, symbol: int) -> _Threads:
        self.count_visits(len(threads))
        sets = ((self._sets[state], self._transitions[state]) for state in threads)
        return self._compute_closure(
            [
                targets[0]
                for members, targets in sets
                if members and bisect.bisect(members.edges, symbol) % 2
            ]
        )

    def count_visits(self, count: int) -> None:
        self._visit_count += count
        if self._visit_count > _MAX_STATE_VISITS:
            raise UnsupportedRegexError(
                f"a structure that takes over {_MAX_STATE_VISITS:,} steps to check"
            )


def is_quadratic(tree: Node, probe_texts: Iterable[bytes]) -> bool:
    automaton = _Automaton(tree)
    return any(_count_full_scans(automaton, text) > PROBE_REPETITIONS // 3 for text in probe_texts)


def _count_full_scans(automaton: _Automaton, text: bytes) -> int:
    """Returns the number of successful searches that scan to the end of `text`."""
    count, start, reached_end = 0, 0, False
    while start < len(text):
        threads, match_end = automaton.start, None
        for position in range(start, len(text)):
            automaton.count_visits(1 + len(threads) // 16)
            threads = automaton.step(threads, text[position])
            if not threads:
                break
            match_end = position + 1 if threads[-1] == _MATCH else match_end
        reached_end |= bool(threads)
        if match_end is not None:
            count, reached_end = count + reached_end, False
        start = match_end or start + 1
    return count
