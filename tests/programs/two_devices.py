"""Uses layers on a host with two devices, which must be configured before TensorFlow first runs.

It prints the devices of the layers' tensors and ops, and the replica count of the mirrored checks.
"""

import json

import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

from tests import public_layers  # noqa: E402
from tests.harness import convert_to_tensors  # noqa: E402
from tests.programs import mirrored  # noqa: E402


def list_op_devices(layer, inputs):
    def call(x):
        with tf.device("CPU:1"):
            return layer(x)

    graph = tf.function(call).get_concrete_function(inputs).graph
    outputs = {tensor.op for tensor in graph.outputs}
    return [op.device for op in graph.get_operations() if op.inputs and op not in outputs]


devices = []
for name in mirrored.LAYER_NAMES:
    with tf.device("CPU:1"):
        layer, inputs = public_layers.build_layer(name)
        tokenizer = getattr(layer, "tokenizer", layer)
    inputs = convert_to_tensors(inputs)
    with tf.device("CPU:1"):
        results = [layer(inputs), tokenizer.count(inputs)]
    tensors = tf.nest.flatten(results, expand_composites=True)
    tensors += [t for module in layer.tf_resources().submodules for t in vars(module).values()]
    tensors = [getattr(tensor, "resource_handle", tensor) for tensor in tensors]
    devices += [tensor.device for tensor in tensors if isinstance(tensor, tf.Tensor)]
    devices += list_op_devices(layer, inputs)
devices = [device.rpartition("device:")[2] for device in devices]

strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
mirrored.check_replica_outputs(strategy)
mirrored.check_training(strategy)
mirrored.check_replicas_sample_different_masks(strategy)
print(json.dumps({"devices": devices, "replica_count": strategy.num_replicas_in_sync}))
