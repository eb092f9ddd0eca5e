"""Photos, models and environments that tests share."""

import colorsys
import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from filelock import FileLock
from PIL import Image, ImageDraw
from platformdirs import user_cache_path

from mobileflower.cli.main import main

CLASSES = ("buttercup", "cornflower", "poppy")
_HUES = (0.15, 0.62, 0.98)


def cli(*arguments):
    """Run the program in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def assert_one_line_error(result, status, *phrases):
    assert result.exit_code == status, result.output
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert errors == result.stderr.splitlines()[-1:], result.stderr
    assert "Unexpected" not in errors[0], errors[0]
    for phrase in phrases:
        assert phrase in errors[0]


def draw_flower(kind, seed, size=(96, 72)):
    """A flower whose colour and petal count tell its kind, on a mottled green ground."""
    random = np.random.default_rng([kind, seed])
    ground = random.integers((10, 50, 10), (110, 170, 90), (6, 8, 3), dtype=np.uint8)
    image = Image.fromarray(ground).resize(size, Image.Resampling.BICUBIC)
    hue = (_HUES[kind % 3] + random.normal(0, 0.02)) % 1
    colour = tuple(int(255 * v) for v in colorsys.hsv_to_rgb(hue, *random.uniform(0.7, 1, 2)))
    centre, reach = random.uniform(0.35, 0.65, 2) * size, random.uniform(0.15, 0.3) * min(size)
    pen = ImageDraw.Draw(image)
    for angle in np.linspace(0, 2 * np.pi, 4 + kind, endpoint=False) + random.uniform(0, 3):
        petal = centre + reach * np.array([np.cos(angle), np.sin(angle)])
        pen.circle(tuple(petal), reach * 0.6, fill=colour)
    pen.circle(tuple(centre), reach * 0.4, fill=(60, 40, 10))
    return image


def draw_class_folders(root, per_class, first_seed=0):
    for kind, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        for seed in range(first_seed, first_seed + per_class):
            draw_flower(kind, seed).save(root / name / f"{seed}.jpg", quality=90)
    return root


def tiny_module():
    """A four-layer network for 32-pixel input, fitted to the drawn flowers in about a second."""
    import torch
    from torch import nn

    from mobileflower.data.photos.preprocessing import Preprocessing
    from mobileflower.models.classifier import normalised

    def block(inputs, outputs, kernel, stride, groups=1):
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU6())

    torch.manual_seed(0)
    body = block(3, 8, 3, 2), block(8, 8, 3, 2, groups=8), block(8, 16, 1, 1)
    module = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3))
    preprocessing = Preprocessing(32)
    pixels = np.stack([preprocessing.fit(draw_flower(n % 3, 10_000 + n)) for n in range(48)])
    inputs, labels = normalised(torch.tensor(pixels), preprocessing), torch.arange(48) % 3
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs), labels).backward()
        optimiser.step()
    return module.eval()


def separate_python(name, *requirements, python=sys.executable):
    """The interpreter of a cached environment, for a package that can't share ours."""
    key = hashlib.sha256(repr(requirements).encode()).hexdigest()[:8]
    home = user_cache_path("mobileflower-tests", ensure_exists=True) / f"{name}-{key}"
    interpreter = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
    with FileLock(f"{home}.lock"):
        if not (home / "complete").exists():
            subprocess.run([*uv, "venv", "--clear", "--python", python, home], check=True)
            install = ["pip", "install", "--python", interpreter, *requirements]
            subprocess.run([*uv, *install], check=True)
            (home / "complete").touch()
    return Path(interpreter)
