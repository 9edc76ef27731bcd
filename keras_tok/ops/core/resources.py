"""Creates lookup tables, and frees resources with their owner."""

import contextlib
import weakref
from typing import Any

import tensorflow as tf

_pending_handles: list[tf.Tensor] = []


def build_lookup_table(
    keys: Any, values: Any, default: int | str = -1
) -> tf.lookup.StaticHashTable:
    """Returns a static hash table with string or int64 keys."""
    # Unlike `tf.convert_to_tensor`, this does not search a long list for tensors.
    keys, values = tf.constant(keys), tf.constant(values)
    if not len(keys):  # A table cannot be empty, so map an arbitrary key to `default`.
        keys, values = tf.zeros([1], keys.dtype), tf.constant([default], values.dtype)
    # The tf.data service cannot send an anonymous table, and TensorFlow never frees a named one.
    # Every graph and dataset that uses the table references its handle, so the table is freed with
    # the handle.
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    if tf.executing_eagerly():
        free_with_owner(table.resource_handle, tf.identity(table.resource_handle))
    return table


def free_with_owner(owner: tf.Tensor, handle: tf.Tensor) -> None:
    """Destroys the resource `handle` when `owner` is garbage-collected."""
    weakref.finalize(owner, _destroy_resource, handle).atexit = False


def _destroy_resource(handle: tf.Tensor) -> None:
    # The garbage collector may run during tracing. `tf.init_scope` cannot exit some graphs, such as
    # those of an export. The handle then stays pending until the next call.
    _pending_handles.append(handle)
    with tf.init_scope(), contextlib.suppress(IndexError):
        while tf.executing_eagerly():
            tf.raw_ops.DestroyResourceOp(resource=_pending_handles.pop())
