"""Make the built-in model's calibration images again: `python -m mobileflower_calibration.make`."""

import shutil
from pathlib import Path

from mobileflower import progress
from mobileflower.exporting.synthetic import synthesise_photos
from mobileflower.memory import keep_freed_memory
from mobileflower.models.loading import load_classifier

if __name__ == "__main__":
    progress.show()
    keep_freed_memory()
    folder = Path(__file__).parent / "images"
    shutil.rmtree(folder, ignore_errors=True)
    synthesise_photos(load_classifier(None), folder, count=64, steps=200)
