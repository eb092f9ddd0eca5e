"""Snapdragon's Hexagon NPU: compiling for it and simulating it, with Qualcomm's QNN."""
