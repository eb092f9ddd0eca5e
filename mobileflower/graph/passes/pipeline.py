"""The passes, in order. Each keeps the float model's probabilities."""

import torch

from mobileflower.graph.backend import XNNPACK, Backend
from mobileflower.graph.graph import Graph
from mobileflower.graph.passes.absorb_slices import absorb_slices
from mobileflower.graph.passes.centre_logits import centre_logits
from mobileflower.graph.passes.fold_colours import fold_colours
from mobileflower.graph.passes.fold_scales import fold_scales
from mobileflower.graph.passes.fold_shuffles import fold_shuffles
from mobileflower.graph.passes.fuse_clamps import fuse_clamps
from mobileflower.graph.passes.limit_concats import limit_concats

PASSES = (
    fold_scales,  # First: a scale can't be folded through a fused clamp.
    fold_colours,  # After fold_scales, which removes the scale between it and the first layer.
    fuse_clamps,
    fold_shuffles,  # After the passes above, so that shuffles sit right beside convolutions.
    absorb_slices,  # After fold_shuffles, which makes the slices.
    limit_concats,  # After fold_shuffles, which makes long ones.
    centre_logits,
)


@torch.inference_mode(False)
def simplify(graph: Graph, backend: Backend = XNNPACK) -> Graph:
    graph = Graph(graph, backend, graph.ending)
    for rewrite in PASSES:
        graph = rewrite(graph)
    return graph
