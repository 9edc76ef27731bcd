"""Traces a function once for inputs of any size, and reuses the graph."""

import functools
import os
import re
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, cast

import tensorflow as tf

CPU = "/device:CPU:0"
_MAX_CACHED_GRAPHS = 32
_ASSERTION_MESSAGE = re.compile(r"assertion failed: \[(.*?)\]\s*\[(?:\[|Op:)", re.DOTALL)


def run_on_cpu[Function: Callable[..., Any]](function: Function) -> Function:
    """Places the ops of a function on the CPU, whichever device the caller has selected.

    Only the CPU has string kernels, so any op on an accelerator would cost two copies.
    """

    @functools.wraps(function)
    def call_on_cpu(*args: Any, **kwargs: Any) -> Any:
        with tf.device(CPU):
            return function(*args, **kwargs)

    return cast(Function, call_on_cpu)


def disable_autograph[Method: Callable[..., Any]](method: Method) -> Method:
    """Runs a method on the CPU and without AutoGraph, whose rewriting takes up to a second."""
    return cast(Method, tf.autograph.experimental.do_not_convert(run_on_cpu(method)))


class GraphCache:
    """A cache of graphs.

    `tf.function` would trace again for each new size, and as an attribute of a layer it would be
    written into every export. This is a plain object, which an export does not track.
    """

    _first_process_id: ClassVar[int | None] = None

    def __init__(self) -> None:
        GraphCache._first_process_id = GraphCache._first_process_id or os.getpid()
        self._check_process()
        self._graphs: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def run(
        self,
        function: Callable[..., Any],
        inputs: tuple[Any, ...],
        options: Mapping[str, Hashable],
        state: Hashable = None,
    ) -> Any:
        """Returns `function(*inputs, **options)`, where `inputs` nest tensors and None.

        Each `state` has its own graph. `tf.config.run_functions_eagerly` applies, for debugging.
        """
        self._check_process()
        try:
            return self._call_graph(function, inputs, options, state)
        except tf.errors.InvalidArgumentError as error:
            # TensorFlow puts a stack trace and the names of graph nodes before the escaped message.
            if match := _ASSERTION_MESSAGE.search(error.message):
                message = match[1].encode().decode("unicode_escape").encode("latin-1")
                raise tf.errors.InvalidArgumentError(
                    None, None, message.decode(errors="replace")
                ) from None
            raise

    def _call_graph(
        self,
        function: Callable[..., Any],
        inputs: tuple[Any, ...],
        options: Mapping[str, Hashable],
        state: Hashable,
    ) -> Any:
        if tf.config.functions_run_eagerly() and tf.executing_eagerly():
            return function(*inputs, **options)
        key = (function.__qualname__, _compute_type_key(inputs), *options.items(), state)
        graph = self._graphs.get(key)
        if graph is None:
            with self._lock, tf.init_scope():
                graph = self._graphs.get(key)
                if graph is None:
                    graph = _trace_graph(functools.partial(function, **options), inputs)
                    if len(self._graphs) >= _MAX_CACHED_GRAPHS:
                        del self._graphs[next(iter(self._graphs))]  # The oldest.
                    self._graphs[key] = graph
        if not tf.executing_eagerly():
            return graph(*_list_tensors(inputs))
        # Calling the graph itself would check the inputs again, for a fifth of a short call's time.
        tensors = _list_tensors(inputs, expand_composites=True)
        return graph.inference_fn.call_preflattened(tensors + graph.captured_inputs)

    def _check_process(self) -> None:
        if os.getpid() != self._first_process_id:
            raise RuntimeError(
                f"Process {os.getpid()} was forked after a keras_tok layer was created. "
                "TensorFlow's threads do "
                "not survive a fork, so the call would hang. Start workers with 'spawn', as in "
                "`DataLoader(..., multiprocessing_context='spawn')`."
            )


def _trace_graph(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    """Returns a graph with a flat list of tensor arguments, which is the fastest to call."""

    @run_on_cpu
    def call_on_tensors(*tensors: Any) -> Any:
        remaining = iter(tensors)
        return function(
            *tf.nest.map_structure(lambda x: x if x is None else next(remaining), inputs)
        )

    specs = map(_build_relaxed_spec, _list_tensors(inputs))
    return tf.function(call_on_tensors, autograph=False).get_concrete_function(*specs)


def _list_tensors(inputs: tuple[Any, ...], expand_composites: bool = False) -> list[Any]:
    return [item for item in tf.nest.flatten(inputs, expand_composites) if item is not None]


def _compute_type_key(value: Any) -> Hashable:
    """Returns a key that is equal for inputs that can share a graph."""
    if isinstance(value, tf.Tensor):
        return value.dtype, value.ndim
    if isinstance(value, tf.RaggedTensor):
        return _build_relaxed_spec(value)
    if isinstance(value, Mapping):
        return dict, *((name, _compute_type_key(item)) for name, item in value.items())
    return None if value is None else (type(value), *map(_compute_type_key, value))


def _build_relaxed_spec(tensor: tf.Tensor | tf.RaggedTensor) -> tf.TypeSpec:
    shape = [None] * tensor.shape.rank
    if isinstance(tensor, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, tensor.dtype, tensor.ragged_rank, tensor.row_splits.dtype)
    return tf.TensorSpec(shape, tensor.dtype)
