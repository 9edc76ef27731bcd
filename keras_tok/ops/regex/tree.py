"""The syntax tree of a regex."""

from collections.abc import Iterator
from dataclasses import dataclass

from keras_tok.ops.core.re2 import NEVER_MATCHES, format_ranges
from keras_tok.ops.regex.character_sets import CharacterSet


@dataclass(frozen=True)
class Concatenation:
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Alternation:
    items: tuple["Node", ...]  # In priority order: the first that leads to a match is used.


@dataclass(frozen=True)
class Repetition:
    item: "Node"
    minimum: int
    maximum: int | None
    mode: str = "greedy"  # Or "lazy" or "possessive".


@dataclass(frozen=True)
class Lookaround:
    item: "Node"
    ahead: bool = True
    negated: bool = False


type Node = CharacterSet | Concatenation | Alternation | Repetition | Lookaround


class UnsupportedRegexError(ValueError):
    """Raised for a regex construct that cannot be reproduced. The message names the construct."""


def walk_tree(node: Node, in_lookarounds: bool = True) -> Iterator[Node]:
    """Yields `node` and all of its descendants."""
    yield node
    if isinstance(node, Concatenation | Alternation):
        for item in node.items:
            yield from walk_tree(item, in_lookarounds)
    elif isinstance(node, Repetition) or (isinstance(node, Lookaround) and in_lookarounds):
        yield from walk_tree(node.item, in_lookarounds)


def compute_width_range(node: Node) -> tuple[int, float]:
    """Returns the minimum and maximum number of characters that `node` can match."""
    match node:
        case Concatenation(items) | Alternation(items):
            minimum_widths, maximum_widths = (
                zip(*map(compute_width_range, items), strict=True) if items else ((0,), (0,))
            )
            if isinstance(node, Concatenation):
                return sum(minimum_widths), sum(maximum_widths)
            return min(minimum_widths), max(maximum_widths)
        case Repetition(item, minimum_count, maximum_count):
            minimum_width, maximum_width = compute_width_range(item)
            return minimum_width * minimum_count, maximum_width and (
                float("inf") if maximum_count is None else maximum_width * maximum_count
            )
        case Lookaround():
            return 0, 0
    return 1, 1


def format_re2(node: Node) -> str:
    """Formats a tree without lookarounds or possessive repetitions as an RE2 pattern."""
    match node:
        case CharacterSet(edges):
            ranges = zip(edges[::2], edges[1::2], strict=True)
            body = format_ranges((first, end - 1) for first, end in ranges)
            return f"[{body}]" if body else NEVER_MATCHES
        case Concatenation(items):
            return "".join(map(format_re2, items))
        case Alternation(items):
            return f"(?:{'|'.join(map(format_re2, items))})"
        case Repetition(item, minimum, maximum, mode):
            quantifier = f"{{{minimum},{'' if maximum is None else maximum}}}"
            return f"(?:{format_re2(item)}){quantifier}{'?' if mode == 'lazy' else ''}"
    raise AssertionError(node)
