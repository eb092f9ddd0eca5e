import html
import re
import shutil

import pytest

import mobileflower
from mobileflower.auditing import findings
from mobileflower.data.layouts.datasets import open_dataset
from tests.browser import laid_out
from tests.colour_models import write_colour_model
from tests.support import CLASSES, draw_class_folders

MARKUP = "'><script>alert(1)<b>{{ 7*7 }}&amp;" + "W" * 70


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Each page with every section filled, and markup wherever a user's text can go."""
    home = tmp_path_factory.mktemp("pages")
    data, labels = draw_class_folders(home / MARKUP, 3), [name + MARKUP for name in CLASSES]
    for name, label in zip(CLASSES, labels, strict=True):
        (data / name / "0.jpg").rename(data / name / f"{MARKUP}.jpg")
        shutil.move(data / name, data / label)
    old = write_colour_model(home / f"{MARKUP}.tflite", labels[::-1], "open", blind_to=["poppy"])
    new = write_colour_model(home / "new.tflite", labels, blind_to=["cornflower"])
    mobileflower.evaluate(old, data, out=home / "out")
    mobileflower.compare(old, new, data, out=home / "out", overwrite=True)
    photos = open_dataset(data).everything
    names = [photo.name for photo in photos.photos]
    audit = findings.Audit(
        *(MARKUP, 9, 3, 90),
        wrong_labels=[findings.WrongLabel(names[0], MARKUP, 0.01, MARKUP, 0.9)] * 30,
        copies=[findings.Copies(names, labels, ["train", "test"])] * 7,
        strays=[findings.Stray(names[0], MARKUP, 0.1)],
        small_classes=[findings.SmallClass(MARKUP, 3)],
        alike_classes=[findings.AlikeClasses(labels[:2], 30, names[:6])],
        broken=[MARKUP],
    )
    findings.PAGE.publish(home / "out", audit, photos)
    return [home / f"out/{kind}.html" for kind in ("evaluation", "comparison", "audit")]


def test_a_page_stands_alone_and_keeps_text_as_text(pages):
    for path in pages:
        page = path.read_text("utf-8")
        assert "<script" not in page
        assert f"{MARKUP}.jpg" in html.unescape(page)
        assert {link[:16] for link in re.findall('(?:src|href)="(.*?)"', page)} == {
            "data:image/jpeg;"
        }
        assert str(path.parent.parent) not in page


@pytest.mark.slow
def test_nothing_overflows_in_a_browser_at_phone_or_desktop_width(pages, tmp_path):
    views = laid_out(pages, tmp_path)
    assert [(view["fits"], view["scripts"]) for view in views] == [(True, 0)] * 6
    assert all(view["photos"] >= 3 and f"{MARKUP}.jpg" in view["text"] for view in views)
