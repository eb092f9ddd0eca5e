"""`FLOAT.tflite INPUTS.npy OUT`: ai-edge-quantizer's static int8 recipe, on normalised photos."""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe

source, inputs, out = sys.argv[1:4]
signatures = Interpreter(source).get_signature_list()
((key, names),) = signatures.items()
photos = [{names["inputs"][0]: photo[None]} for photo in np.load(inputs)]

peer = quantizer.Quantizer(source)
peer.load_quantization_recipe(recipe.static_wi8_ai8())
Path(out).write_bytes(peer.quantize(peer.calibrate({key: photos})).quantized_model)
