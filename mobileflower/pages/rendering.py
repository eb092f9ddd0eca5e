"""Writing a page that needs no other file, no script and no network.

A page's template lies beside the code that fills it. It extends `base.html`, and may import the
macros in `parts.html`.
"""

import base64
import io
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import mobileflower
from mobileflower.data.photos.decoding import BrokenPhoto, open_photo
from mobileflower.data.photos.sets import Photo

_THUMBNAIL = 176


def render(
    template: Path,
    page: Path,
    filters: Mapping[str, Callable[..., Any]] | None = None,
    **values: Any,
) -> None:
    """Every value is escaped. `filters` add to `number` and `thumbnail`, or replace them."""
    environment = Environment(
        loader=FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.filters.update({"number": number, "thumbnail": cache(thumbnail), **(filters or {})})
    environment.globals["made_by"] = f"mobileflower {mobileflower.__version__}"
    text = environment.get_template(template.name).render(values)
    page.write_text(text, "utf-8", errors="backslashreplace", newline="\n")


def number(value: float | None, digits: int = 1, unit: str = "", sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}z,.{digits}f}{unit}".replace("-", "−")


def thumbnail(photo: Photo) -> str | None:
    """A reduced copy without EXIF, as a data URL. A page does without a photo that has gone."""
    try:
        image = open_photo(photo, _THUMBNAIL // 2)
    except BrokenPhoto:
        return None
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
