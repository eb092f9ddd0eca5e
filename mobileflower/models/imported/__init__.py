"""Model files that other tools made: TFLite, ONNX, ExecuTorch, Keras and SavedModel."""
