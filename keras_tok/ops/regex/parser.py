"""Parses regexes in Oniguruma syntax, which tokenizer.json files use."""

import dataclasses
import re

from keras_tok.ops.regex.character_sets import (
    ANY,
    CharacterSet,
    contains_multicharacter_fold,
    get_named_set,
)
from keras_tok.ops.regex.tree import (
    Alternation,
    Concatenation,
    Lookaround,
    Node,
    Repetition,
    UnsupportedRegexError,
)

_MAX_COUNT = 1000  # The maximum repetition count of RE2.
_CONTROL_ESCAPES = dict(zip("tnrfvae", "\t\n\r\f\v\a\x1b", strict=True))
_NEWLINE = CharacterSet.from_characters("\n")
_TEXT_START, _TEXT_END = Lookaround(ANY, False, True), Lookaround(ANY, True, True)


def parse_regex(pattern: str) -> Node:
    """Parses `pattern`. Raises `UnsupportedRegexError` for invalid or unsupported syntax."""
    parser = _Parser(pattern)
    tree = parser.parse_alternation(frozenset())
    if parser.consume(".+"):
        raise UnsupportedRegexError("an unmatched )")
    return tree


def escape_regex(text: str) -> str:
    """Returns a regex that matches `text` literally: "a+" -> "a\\+" """
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


class _Parser:
    """A recursive descent parser. `flags` may contain "i" (ignore case) and "m" (dot-all)."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._position = pattern, 0

    def consume(self, token_pattern: str) -> re.Match[str] | None:
        """Advances past `token_pattern`, a Python regex, if it matches at the current position."""
        if match := re.compile(token_pattern, re.DOTALL).match(self._pattern, self._position):
            self._position = match.end()
        return match

    def parse_alternation(self, flags: frozenset[str]) -> Node:
        items = [self._parse_concatenation(flags)]
        while self.consume(r"\|"):
            items.append(self._parse_concatenation(flags))
        return items[0] if len(items) == 1 else Alternation(tuple(items))

    def _parse_concatenation(self, flags: frozenset[str]) -> Node:
        items, start = [], self._position
        while not self.consume(r"(?=[|)]|\Z)"):
            # Inline flags apply up to the end of the enclosing group.
            if match := self.consume(r"\(\?([im]*)(?:-([im]*))?\)"):
                items.append(self.parse_alternation(_update_flags(flags, match)))
            else:
                items.append(self._parse_quantifiers(self._parse_atom(flags)))
        text = re.sub(r"\\[pP]\{.*?\}|\\.|\[.*?\]", "\0", self._pattern[start : self._position])
        if "i" in flags and contains_multicharacter_fold(text):
            raise UnsupportedRegexError(
                "case-insensitive letters such as 'ss', which also match 'ß'"
            )
        return items[0] if len(items) == 1 else Concatenation(tuple(items))

    def _parse_quantifiers(self, item: Node) -> Node:
        while match := self.consume(r"([?*+])([?+]?)|\{(\d+)\}|\{(?!,\})(\d*),(\d*)\}(\??)"):
            operator, suffix, exact_count, lower_bound, upper_bound, lazy = match.groups()
            if operator:
                minimum, maximum = int(operator == "+"), 1 if operator == "?" else None
            else:
                minimum = int(exact_count or lower_bound or 0)
                maximum = int(exact_count or upper_bound) if exact_count or upper_bound else None
            if max(minimum, maximum or 0) > _MAX_COUNT or (
                maximum is not None and maximum < minimum
            ):
                raise UnsupportedRegexError(f"the repetition count {match[0]}")
            mode = {"?": "lazy", "+": "possessive"}.get(suffix or lazy, "greedy")
            item = Repetition(item, minimum, maximum, mode)
        return item

    def _parse_atom(self, flags: frozenset[str]) -> Node:
        if self.consume(r"\("):
            return self._parse_group(flags)
        if match := self.consume(r"[$^]|\\[AzZbB]"):
            return _build_anchor(match[0])
        if self.consume(r"\."):
            return ANY if "m" in flags else ~_NEWLINE
        if self.consume(r"\["):
            return self._parse_set(flags)
        if match := self.consume(r"[?*+]"):
            raise UnsupportedRegexError(f"a {match[0]} with nothing to repeat")
        if named := self._parse_named_set(in_set=False):
            return named
        return _apply_case_flag(CharacterSet.from_characters(self._parse_character()), flags)

    def _parse_group(self, flags: frozenset[str]) -> Node:
        node: Node
        if match := self.consume(r"\?(<?)([=!])"):
            node = Lookaround(
                self.parse_alternation(flags), ahead=not match[1], negated=match[2] == "!"
            )
        elif self.consume(r"\?>"):
            node = self.parse_alternation(flags)
            if not (isinstance(node, Repetition) and node.mode != "lazy"):
                raise UnsupportedRegexError("an atomic group that is not a single repetition")
            node = dataclasses.replace(node, mode="possessive")
        elif match := self.consume(r"\?([im]*)(?:-([im]*))?:"):
            node = self.parse_alternation(_update_flags(flags, match))
        elif not self.consume(r"\?<\w+>") and (match := self.consume(r"\?.?")):
            raise UnsupportedRegexError(f"the group ({match[0]}")
        else:
            node = self.parse_alternation(flags)
        if not self.consume(r"\)"):
            raise UnsupportedRegexError("an unmatched (")
        return node

    def _parse_set(self, flags: frozenset[str]) -> CharacterSet:
        """Parses a character set, starting after its "["."""
        negated, intersection, members = self.consume(r"\^"), ANY, CharacterSet()
        if self.consume(r"\]"):
            members = CharacterSet.from_characters("]")
        while not self.consume(r"\]"):
            if self.consume("&&"):
                intersection, members = intersection & members, CharacterSet()
            else:
                members |= self._parse_set_item()
        members = _apply_case_flag(intersection & members, flags)
        return ~members if negated else members

    def _parse_set_item(self) -> CharacterSet:
        if match := self.consume(r"\[:(\^?)(\w+):\]"):
            return _require_named_set(f"[:{match[2]}:]", match[0], negated=bool(match[1]))
        if self.consume(r"\["):
            return self._parse_set(frozenset())
        if named := self._parse_named_set(in_set=True):
            return named
        first = last = self._parse_character()
        if self.consume(r"-(?![\]\[]|&&)"):
            last = self._parse_character()
        if last < first:
            raise UnsupportedRegexError(f"the range {first}-{last}")
        return CharacterSet((ord(first), ord(last) + 1))

    def _parse_named_set(self, in_set: bool) -> CharacterSet | None:
        if match := self.consume(r"\\([pP])\{(\^?)([^}]*)\}"):
            name = re.sub("[ _-]", "", match[3]).lower()
            return _require_named_set(name, match[0], negated=(match[1] == "P") != bool(match[2]))
        if match := self.consume(r"\\([sdwhSDWH])"):
            name = match[0].lower()  # Inside a set, \w matches slightly fewer characters.
            return _require_named_set(f"[{name}]" if in_set else name, match[0], match[1].isupper())
        return None

    def _parse_character(self) -> str:
        if match := self.consume(r"\\(?:x\{(\w{1,6})\}|x([0-7][\da-fA-F])|u([\da-fA-F]{4}))"):
            return chr(int(next(filter(None, match.groups())), 16))
        if match := self.consume(r"\\([A-Za-z0-9])"):
            if match[1] not in _CONTROL_ESCAPES:
                raise UnsupportedRegexError(f"the escape {match[0]}")
            return _CONTROL_ESCAPES[match[1]]
        if match := self.consume(r"\\(.)|([^\\])"):
            return match[1] or match[2]
        raise UnsupportedRegexError("an unterminated character set or escape")


def _update_flags(flags: frozenset[str], match: re.Match[str]) -> frozenset[str]:
    return flags.union(match[1]).difference(match[2] or "")


def _require_named_set(name: str, source: str, negated: bool) -> CharacterSet:
    members = get_named_set(name)
    if members is None:
        raise UnsupportedRegexError(f"the property {source}")
    return ~members if negated else members


def _apply_case_flag(members: CharacterSet, flags: frozenset[str]) -> CharacterSet:
    folded = members.with_case_variants() if "i" in flags else members
    if folded is None:
        raise UnsupportedRegexError(
            "a case-insensitive letter such as 'ß', which also matches 'ss'"
        )
    return folded


def _build_anchor(name: str) -> Lookaround:
    match name:
        case r"\A":
            return _TEXT_START
        case r"\z":
            return _TEXT_END
        case r"\Z":
            return Lookaround(Concatenation((Repetition(_NEWLINE, 0, 1), _TEXT_END)))
        case "$":
            return Lookaround(~_NEWLINE, negated=True)
        case "^":
            after_newline = Concatenation((Lookaround(_NEWLINE, ahead=False), ANY))
            return Lookaround(Alternation((_TEXT_START, after_newline)))
    word = _require_named_set(r"\w", name, negated=False)
    word_start = Concatenation((Lookaround(word, ahead=False, negated=True), word))
    word_end = Concatenation((Lookaround(word, ahead=False), Lookaround(word, negated=True)))
    return Lookaround(Alternation((word_start, word_end)), negated=name == r"\B")
