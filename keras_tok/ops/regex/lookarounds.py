"""Evaluates a lookaround at all positions in parallel.

Position p is the boundary before character p. `is_in(members)` returns a mask of the characters
that are in the set `members`.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_tok.ops.core.arrays import shift_left, shift_right
from keras_tok.ops.core.control_flow import run_loop
from keras_tok.ops.regex.character_sets import CharacterSet
from keras_tok.ops.regex.tree import (
    Alternation,
    Concatenation,
    Lookaround,
    Node,
    UnsupportedRegexError,
    compute_width_range,
)

type Membership = Callable[[CharacterSet], tf.Tensor]


def evaluate_lookaround(lookaround: Lookaround, is_in: Membership) -> tf.Tensor:
    """Returns a mask of the positions where `lookaround` is true: (?=b) on "abb" -> [F, T, T]"""
    all_positions = ~is_in(CharacterSet())
    matches = _propagate_mask(lookaround.item, all_positions, lookaround.ahead, is_in)
    return ~matches if lookaround.negated else matches


def _propagate_mask(node: Node, targets: tf.Tensor, ahead: bool, is_in: Membership) -> tf.Tensor:
    """Returns the positions from which `node` matches up to a position in `targets`.

    Matching runs forward if `ahead` is true, otherwise backward.
    """
    propagate = functools.partial(_propagate_mask, ahead=ahead, is_in=is_in)
    match node:
        case CharacterSet():
            return (
                is_in(node) & shift_left(targets) if ahead else shift_right(is_in(node) & targets)
            )
        case Lookaround():
            return targets & evaluate_lookaround(node, is_in)
        case Alternation(items):
            return functools.reduce(tf.logical_or, [propagate(item, targets) for item in items])
        case Concatenation(items):
            for item in reversed(items) if ahead else items:
                targets = propagate(item, targets)
            return targets
    minimum_width, maximum_width = compute_width_range(node.item)
    if minimum_width != maximum_width:
        if node.maximum is None:
            raise UnsupportedRegexError(
                "an unbounded variable-width repetition inside a lookaround"
            )
        for _ in range(node.maximum - node.minimum):
            targets |= propagate(node.item, targets)
        return propagate(Concatenation((node.item,) * node.minimum), targets)
    step, shift = propagate(node.item, tf.ones_like(targets)), shift_left if ahead else shift_right

    @functools.cache
    def can_repeat(step_count: int) -> tf.Tensor:
        if step_count == 1:
            return step
        half = step_count // 2
        return can_repeat(half) & shift(can_repeat(step_count - half), half * minimum_width)

    def apply_steps(targets: tf.Tensor, step_count: int) -> tf.Tensor:
        return (
            can_repeat(step_count) & shift(targets, step_count * minimum_width)
            if step_count
            else targets
        )

    if node.maximum is None:
        return apply_steps(
            _apply_unbounded_steps(targets, step, minimum_width, shift), node.minimum
        )
    covered_count = 0  # `targets` covers up to this many steps. Each iteration doubles the count.
    while covered_count < node.maximum - node.minimum:
        step_count = min(covered_count + 1, node.maximum - node.minimum - covered_count)
        targets, covered_count = (
            targets | apply_steps(targets, step_count),
            covered_count + step_count,
        )
    return apply_steps(targets, node.minimum)


def count_passes(node: Node) -> int:
    """Estimates the number of passes over the text that `evaluate_lookaround` needs for `node`."""
    match node:
        case CharacterSet():
            return 1
        case Lookaround(item):
            return count_passes(item)
        case Alternation(items) | Concatenation(items):
            return sum(map(count_passes, items))
    count = node.maximum or node.minimum
    minimum_width, maximum_width = compute_width_range(node.item)
    if minimum_width == maximum_width:
        return count_passes(node.item) + 3 * count.bit_length()
    return count_passes(node.item) * count


def _apply_unbounded_steps(
    targets: tf.Tensor, step: tf.Tensor, width: int, shift: Callable
) -> tf.Tensor:
    """Returns the positions that reach `targets` in any number of steps, by stride doubling."""
    return run_loop(
        lambda targets, step, width: tf.reduce_any(step),
        lambda targets, step, width: (
            targets | (step & shift(targets, width)),
            step & shift(step, width),
            2 * width,
        ),
        (targets, step, tf.constant(width)),
    )[0]
