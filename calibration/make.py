"""Renew the built-in model's calibration images, after replacing the model if given a run.

python -m mobileflower_calibration.make [RUN]
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

from mobileflower import progress
from mobileflower.exporting.choosing_photos import synthesise_photos
from mobileflower.memory import keep_freed_memory
from mobileflower.models.runs import BUILTIN, load_run, save_run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path)
    run = parser.parse_args().run
    progress.show()
    keep_freed_memory()
    if run:
        # Its photos aren't ours to ship.
        save_run(replace(load_run(run), calibration=None, held_out=None), BUILTIN, half=True)
    folder = Path(__file__).parent / "images"
    shutil.rmtree(folder, ignore_errors=True)
    synthesise_photos(load_run(BUILTIN), folder, count=64, steps=200)
