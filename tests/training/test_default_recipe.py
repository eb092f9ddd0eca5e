"""The default recipe, with its real backbone and teacher, against committed figures."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import mobileflower

PETALS = (4, 5, 6, 7)
# Top-1 on about 200 held-out drawings, where one standard error is near 3 points.
REFERENCE, TOLERANCE = 81.5, 6


def draw(petals, random, side=96):
    """Only the number of petals tells the classes apart, which a frozen backbone sees poorly."""
    ground = random.integers(40, 140, (5, 5, 3), dtype=np.uint8)
    image = Image.fromarray(ground).resize((side, side), Image.Resampling.BICUBIC)
    pen, colour = ImageDraw.Draw(image), tuple(random.integers(150, 256, 3))
    centre, reach = random.uniform(0.45, 0.55, 2) * side, random.uniform(0.15, 0.24) * side
    for angle in np.linspace(0, 2 * np.pi, petals, endpoint=False) + random.uniform(0, 3):
        tip = centre + reach * np.array([np.cos(angle), np.sin(angle)])
        pen.line([tuple(centre), tuple(tip)], colour, 3)
        pen.circle(tuple(tip), reach * 0.3, fill=colour)
    return image


@pytest.mark.slow
def test_the_default_recipe_holds_its_accuracy(tmp_path, no_plots):
    random = np.random.default_rng(0)
    for part, count in {"train": 40, "val": 20, "test": 50}.items():
        for petals in PETALS:
            folder = tmp_path / "drawn" / part / f"{petals} petals"
            folder.mkdir(parents=True)
            for number in range(count):
                draw(petals, random).save(folder / f"{number}.png")
    result = mobileflower.train(tmp_path / "drawn", tmp_path / "run", size=64, epochs=25)
    assert (result.arch, result.teacher) == ("mobilenet_v4_small", "dinov2_small")
    assert result.chosen == "distilled"
    assert result.held_out.top1 >= REFERENCE - TOLERANCE
