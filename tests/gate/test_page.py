import html
import json
import re
from dataclasses import replace

import pytest

from mobileflower.exporting.folder import open_export
from mobileflower.formats.exported import Compatibility
from mobileflower.gate.page import write_page
from mobileflower.gate.report import ChangedAnswer, ClassResult, LayerError
from tests.browser import laid_out
from tests.support import draw_flower

MARKUP = '"><script>alert(1)</script>{{ 7*7 }}' + "W" * 80
PHONE = {
    "file": "model.tflite",
    "device": {"kind": "phone", "name": MARKUP, "soc": None, "android": "14"},
    "runtime": "LiteRT 2.3.0",
    "accelerator": "cpu",
    "delegation": None,
    "threads": 4,
    "timing": dict.fromkeys(("median_ms", "p95_ms", "load_ms", "first_ms", "peak_mb"))
    | {"mean_ms": 3.217},
    "instructions": None,
    "temperature_c": 41.0,
    "throttling": ["the battery is hot"],
}


@pytest.fixture
def full_report(export_folder, tmp_path):
    """Three files, every section filled, and markup wherever a user's text can go."""
    report = open_export(export_folder).report
    draw_flower(0, 0).save(tmp_path / "changed.jpg")
    parity = replace(
        report.files[0].parity,
        changed_answers=[ChangedAnswer(MARKUP, "changed.jpg", "x", MARKUP, 0.6, MARKUP, 0.5)] * 3,
        classes=[ClassResult(f"{MARKUP}{n}", 1000, 100, 99) for n in range(15)],
    )
    checks = [Compatibility("ML Kit", accepted, [MARKUP]) for accepted in (True, False, None)]
    first = replace(report.files[0], parity=parity, compatibility=checks)
    others = (("executorch", "model.pte"), ("onnx", "model.onnx"))
    files = [first, *(replace(first, target=target, file=file) for target, file in others)]
    layers = [LayerError(MARKUP, 40, True), LayerError("stem", 10, False)]
    (tmp_path / "bench.json").write_text(json.dumps({"measurements": [PHONE]}))
    return replace(report, files=files, layers=layers, arch=MARKUP, summary=MARKUP, agreement=99)


def page_of(report, folder, *arguments):
    write_page(report, folder, *arguments)
    return (folder / "report.html").read_text("utf-8")


def test_the_page_is_whole_in_order_and_keeps_text_as_text(full_report, tmp_path):
    page = page_of(full_report, tmp_path)
    assert re.findall("<h[12]>(.*?)</h", page) == [
        full_report.verdict.capitalize(),
        "Float against int8",
        "Answers that changed",
        "Layer errors",
        "Classes",
        "Device timings",
        "App compatibility",
        "How it was made",
    ]
    assert "<script" not in page
    assert MARKUP in html.unescape(page)
    assert {link[:16] for link in re.findall('(?:src|href)="(.*?)"', page)} == {"data:image/jpeg;"}
    assert ">3.22<" in page
    assert "the battery is hot" in page
    assert str(tmp_path) not in page


def test_photos_come_only_from_the_export_folder(full_report, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    assert "<img" in page_of(full_report, scratch, tmp_path)
    assert "<img" not in page_of(full_report, scratch)
    answers = full_report.files[0].parity.changed_answers
    answers[:] = [replace(answers[0], thumbnail="../changed.jpg")]
    assert "<img" not in page_of(full_report, scratch)


def test_without_labels_no_accuracy_is_claimed(full_report, tmp_path):
    parity = replace(full_report.files[0].parity, scores=None, float_scores=None, drop=None)
    report = replace(full_report, files=[replace(full_report.files[0], parity=parity)])
    page = page_of(report, tmp_path)
    assert "Top-5" not in page
    assert "Estimated drop" in page


@pytest.mark.slow
def test_nothing_overflows_in_a_browser_at_phone_or_desktop_width(full_report, tmp_path):
    write_page(full_report, tmp_path)
    for page in laid_out([tmp_path / "report.html"], tmp_path):
        assert page["fits"] and page["photos"] and not page["scripts"] and MARKUP in page["text"]
