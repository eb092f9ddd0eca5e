"""LiteRT's .tflite."""
