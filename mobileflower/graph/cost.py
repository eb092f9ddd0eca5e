"""A rough count of the ARM instructions that a node takes, for weighing accuracy against cost."""

import math

from mobileflower.graph import ops
from mobileflower.graph.graph import Node

# Per multiply-add and per output, for XNNPACK's int8 dot-product kernels.
_DENSE, _DEPTHWISE, _OUTPUT = 0.085, 0.4, 1.1
FLOAT_FACTOR = 2.5
"""What a float layer costs beside an int8 one."""


def instructions(node: Node) -> float:
    outputs = math.prod(node.shape)
    if not isinstance(conv := node.op, ops.Conv):
        return outputs * _OUTPUT
    return outputs * (_OUTPUT + conv.weight[0].numel() * (_DEPTHWISE if conv.depthwise else _DENSE))
