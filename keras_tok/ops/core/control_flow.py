"""Assertions, branches and loops, implemented with the minimum number of ops."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def assert_condition[Values](values: Values, condition: tf.Tensor | bool, *message: Any) -> Values:
    """Returns `values`, a structure of tensors, with a control dependency on `condition`.

    If `condition` is false, the error joins the parts of `message`, which may be scalar tensors.
    """
    # With its default placeholder, `tf.strings.format` would misinterpret braces in the message.
    template = "".join(part if isinstance(part, str) else "\0" for part in message)
    tensors = [part for part in message if not isinstance(part, str)]
    text = tf.strings.format(template, tensors, placeholder="\0") if tensors else template
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[text])]):
        return tf.nest.map_structure(tf.identity, values)


def run_branch(
    condition: tf.Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any]
) -> Any:
    """Runs `tf.cond` as one op. If it were lowered, the executor would visit both branches' ops."""
    if tf.executing_eagerly():
        return if_true() if condition else if_false()
    with _disable_lowering() as restore_executor:
        return tf.cond(condition, restore_executor(if_true), restore_executor(if_false))


def run_loop[State: tuple[Any, ...]](
    condition: Callable[..., tf.Tensor], body: Callable[..., Any], state: State
) -> State:
    """Runs `tf.while_loop` as one op, over tensors whose shapes may change.

    Grappler corrupts a lowered loop that is inside a branch inside a caller's loop.
    """
    state = tf.nest.map_structure(tf.convert_to_tensor, state)
    shapes = tf.nest.map_structure(lambda tensor: tf.TensorShape([None] * tensor.ndim), state)
    with _disable_lowering() as restore_executor:
        return tf.while_loop(restore_executor(condition), restore_executor(body), state, shapes)


@contextlib.contextmanager
def _disable_lowering() -> Iterator[Callable[..., Any]]:
    """Traces control flow for the single-threaded executor, for which it is not lowered.

    That executor may deadlock, so this yields a decorator that restores the default executor.
    """
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        yield tf.experimental.function_executor_type("")
