"""Rewrites possessive repetitions, which RE2 does not support, as greedy ones with a lookahead."""

import dataclasses

from keras_tok.ops.regex.character_sets import ANY, CharacterSet
from keras_tok.ops.regex.tree import (
    Alternation,
    Concatenation,
    Lookaround,
    Node,
    Repetition,
    UnsupportedRegexError,
    compute_width_range,
)


def rewrite_possessives(node: Node, following: tuple[Node, ...] = ()) -> Node:
    """Rewrites possessive repetitions: a++b? -> a+b?, and a++[ab] -> a+(?!a)[ab]

    `following` holds the nodes that must match after `node`.
    """
    match node:
        case Concatenation(items):
            return Concatenation(
                tuple(
                    rewrite_possessives(item, items[index + 1 :] + following)
                    for index, item in enumerate(items)
                )
            )
        case Alternation(items):
            return Alternation(tuple(rewrite_possessives(item, following) for item in items))
        case Lookaround(item):
            return dataclasses.replace(node, item=rewrite_possessives(item))
        case Repetition(item, minimum, maximum, mode):
            if maximum != 1 and not compute_width_range(item)[0]:
                raise UnsupportedRegexError(
                    "a repetition of an expression that can match the empty string"
                )
            # The text after one iteration is unknown, so assume any character.
            item = rewrite_possessives(item, (ANY,))
            if mode != "possessive":
                return Repetition(item, minimum, maximum, mode)
            if not isinstance(item, CharacterSet):
                raise UnsupportedRegexError("a possessive repetition of more than one character")
            if not _may_backtrack(item, following):
                return Repetition(item, minimum, maximum)
            maximal_run = Concatenation(
                (Repetition(item, minimum, maximum), Lookaround(item, negated=True))
            )
            return (
                maximal_run
                if maximum is None
                else Alternation((Repetition(item, maximum, maximum), maximal_run))
            )
    return node


def _may_backtrack(repeated: CharacterSet, following: tuple[Node, ...]) -> bool:
    """Returns whether backtracking into `repeated` could allow `following` to match."""
    if all(isinstance(item, Repetition) and not item.minimum for item in following):
        return False
    first = (
        following[0].item
        if isinstance(following[0], Repetition) and following[0].minimum
        else following[0]
    )
    return not isinstance(first, CharacterSet) or bool((first & repeated).edges)
