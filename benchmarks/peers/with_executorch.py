"""Stock ExecuTorch: XNNPACKQuantizer, per channel, and the XNNPACK partitioner."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from inputs import from_command_line
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

module, photos, out = from_command_line()
inputs = torch.tensor(photos).permute(0, 3, 1, 2).contiguous().split(1)
peer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
observed = prepare_pt2e(torch.export.export(module, inputs[:1]).module(), peer)
with torch.no_grad():
    for photo in inputs:
        observed(photo)
quantized = torch.export.export(convert_pt2e(observed), inputs[:1])
lowered = to_edge_transform_and_lower(quantized, partitioner=[XnnpackPartitioner()])
out.write_bytes(lowered.to_executorch().buffer)
