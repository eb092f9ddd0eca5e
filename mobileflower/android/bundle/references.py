"""The photos that the app's test replays, with Python's pixels and scores for them."""

import io
from base64 import b64encode
from pathlib import Path

import numpy as np
from PIL import Image

from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import (
    add_data,
    add_text,
    data_name,
    is_edited,
    properties,
    read_properties,
)
from mobileflower.android.bundle.model_assets import ModelAssets
from mobileflower.data.photos.decoding import open_photo
from mobileflower.data.splits import balanced_sample
from mobileflower.formats.registry import open_exported

_PHOTOS = 8
_CANDIDATES = 24
# How far a level of noise may move a score: a quarter of what the app's test allows.
_STEADY = 0.025
# Between the bytes that are compared. A prime, so that they fall on every channel and column.
_STEP = 211


def add_references(changes: Changes, model: ModelAssets, assets: Path) -> None:
    index, shipment = assets / model.references, model.shipment
    facts: dict[str, object] = {"model": model.facts["model"], "step": str(_STEP)}
    for other in sorted(index.parent.parent.glob(f"*/{index.name}")):
        if other != index and "step" not in read_properties(other):
            changes.ask(f'Bundle "{other.parent.name}" again: its test expects an earlier resize.')

    # Outputs and PNG bytes vary a little between machines, so a model's references stand.
    held = read_properties(index)
    photos = [assets / value for key, value in held.items() if key.endswith(".photo")]
    if facts.items() <= held.items() and all(photo.is_file() for photo in photos):
        for path in (*photos, index):
            changes.record(path, "kept" if is_edited(path) else "unchanged")
        return

    height, width = shipment.preprocessing.shape
    sample = balanced_sample(shipment.photos, _CANDIDATES).photos
    # One side to shrink and one to enlarge, so that the app's resize has work to do.
    upright = [open_photo(photo).resize((width * 5 // 4, height * 7 // 8)) for photo in sample]
    pixels = np.stack([shipment.preprocessing.fit(image) for image in upright])
    runner = open_exported(shipment.file)
    scores = runner.probabilities(pixels)
    # A near-tie swings with the rounding of a filter or a processor, and would fail a sound app.
    surest = np.argsort(-scores.max(axis=1), kind="stable")[:_PHOTOS]
    nudged = pixels[surest] + np.random.default_rng(0).integers(-1, 2, pixels.shape[1:], np.int16)
    swing = np.abs(runner.probabilities(nudged.clip(0, 255).astype(np.uint8)) - scores[surest])
    chosen = surest[swing.max(axis=1) <= max(_STEADY, float(swing.max(axis=1).min()))]
    facts["cases"] = len(chosen)
    for number, position in enumerate(chosen):
        rotation = number % 4 * 90
        encoded = _png(upright[position].rotate(rotation, expand=True))
        photo = f"{model.folder}/{data_name('photo', '.png', encoded)}"
        add_data(changes, assets / photo, encoded)
        facts |= {
            f"{number}.photo": photo,
            f"{number}.rotation": rotation,
            f"{number}.samples": b64encode(pixels[position].tobytes()[::_STEP]).decode(),
            f"{number}.scores": " ".join(f"{score:.4f}" for score in scores[position]),
        }
    add_text(changes, index, properties(facts))


def _png(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()
