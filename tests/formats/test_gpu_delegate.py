"""Every operator on LiteRT's real GPU delegate, over Mesa's Vulkan driver for processors.

LiteRT's `ModelAnalyzer` is no use here: in the wheels it calls any file compatible.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import nn

from mobileflower.formats.tflite import writer
from mobileflower.graph.execution import probabilities
from mobileflower.models.detector import Detector, with_detector
from mobileflower.quantize.pipeline import quantize
from tests import networks

PIXELS = networks.drawn_pixels(8)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Mesa"),
    pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba"),
]


def graphs():
    for name, body in networks.OPERATORS.items():
        yield name, networks.graph_of(networks.around(body))
    module = networks.around(nn.ReLU)
    yield "several labels", networks.graph_of(module, ending="sigmoid")
    detector = Detector.of(torch.randn(4, 8), torch.randn(13) / 8, torch.randn(2, 9) / 4)
    yield "none of these", networks.graph_of(with_detector(module, detector), ending="open")


def software_gpu():
    """The environment in which Vulkan finds Mesa. Debian 12's is too old for the delegate."""
    home = user_cache_path("mobileflower-tests", ensure_exists=True) / "mesa"
    with FileLock(f"{home}.lock"):
        if not any(home.glob("share/vulkan/icd.d/lvp*.json")):
            create = ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge"]
            subprocess.run([*create, "mesa-lavapipe", "libvulkan-loader"], check=True)
    (driver,) = home.glob("share/vulkan/icd.d/lvp*.json")
    return os.environ | {"VK_ICD_FILENAMES": str(driver), "LD_LIBRARY_PATH": str(home / "lib")}


def test_the_delegate_takes_every_file_whole_and_gives_its_answers(tmp_path):
    expected = {}
    for name, graph in graphs():
        path, quantized = tmp_path / f"{name}.tflite", quantize(graph, PIXELS).graph
        writer.write(quantized, networks.description("int8"), path)
        expected[path] = probabilities(quantized, PIXELS)
    np.save(tmp_path / "pixels.npy", PIXELS)
    script = Path(__file__).with_name("on_the_gpu.py")
    command = [sys.executable, script, tmp_path / "pixels.npy", *expected]
    subprocess.run(command, check=True, env=software_gpu())
    refused = [path.stem for path in expected if not Path(f"{path}.npy").exists()]
    errors = {
        path.stem: np.abs(np.load(f"{path}.npy") - scores).mean() / scores.std(0).mean()
        for path, scores in expected.items()
        if path.stem not in refused
    }
    assert (refused, {name: error for name, error in errors.items() if not error < 0.3}) == ([], {})
