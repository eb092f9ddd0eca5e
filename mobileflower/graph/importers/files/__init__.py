"""What the ONNX and TFLite importers share: a file becomes a PyTorch module, which is captured."""
