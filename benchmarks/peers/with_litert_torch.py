"""litert-torch, then ai-edge-quantizer's static int8 recipe."""

import litert_torch
import torch
from ai_edge_quantizer import quantizer, recipe
from inputs import from_command_line

module, photos, out = from_command_line()
channels_last = litert_torch.to_channel_last_io(module, args=[0]).eval()
float_file = out.with_suffix(".float")
litert_torch.convert(channels_last, (torch.tensor(photos[:1]),)).export(str(float_file))

peer = quantizer.Quantizer(str(float_file))
peer.load_quantization_recipe(recipe.static_wi8_ai8())
statistics = peer.calibrate({"serving_default": [{"args_0": photo[None]} for photo in photos]})
out.write_bytes(peer.quantize(statistics).quantized_model)
float_file.unlink()
