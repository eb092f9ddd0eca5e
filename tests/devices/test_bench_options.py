import json
import shutil

import pytest

import mobileflower
from mobileflower.exporting.bench_record import Record
from tests.support import assert_one_line_error, cli


def test_the_host_is_timed_only_when_asked_and_never_called_a_phone(tflite):
    result = cli("bench", tflite, "--device", "host", "--runs", 5, "--threads", 1, 2)
    assert result.exit_code == 0, result.output
    assert "not a phone's latency" in result.stdout
    assert result.stdout.count("LiteRT") == 2


def test_an_export_keeps_the_latest_figure_for_each_setting(export_folder, tmp_path):
    out = shutil.copytree(export_folder, tmp_path / "out")
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    for threads, runs in ((1, 3), (2, 4), (1, 5)):
        mobileflower.bench(out, device="host", threads=threads, runs=runs, max_ms=10_000)
    rows = json.loads((out / "bench.json").read_text())["measurements"]
    assert [(row["threads"], row["timing"]["runs"]) for row in rows] == [(2, 4), (1, 5)]
    changed = {file.name for file, content in before.items() if file.read_bytes() != content}
    assert changed == {"report.html", ".mobileflower"}


def test_figures_are_not_kept_for_a_model_that_was_replaced_meanwhile(export_folder, tmp_path):
    out = shutil.copytree(export_folder, tmp_path / "out")
    record = Record(out)
    assert record.add([]) == out / "report.html"
    report = json.loads((out / "report.json").read_text())
    (out / "report.json").write_text(json.dumps(report | {"arch": "another"}))
    assert record.add([]) is None


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--device emulated --max-ms 5", "--max-instructions"),
        ("--max-instructions 5e7", "--device emulated"),
        ("--device host --accelerator gpu", "--accelerator doesn't apply"),
        ("--device emulated --accelerator gpu", "--accelerator doesn't apply"),
        ("--max-cycles 3e5", "--accelerator npu"),
        ("--device emulated --accelerator npu --max-ms 1", "--max-cycles"),
        ("--device emulated --accelerator npu --soc SM9999", "SM8650"),
        ("--device emulated:m1", "a76"),
        ("--threads 1,0", "--threads is 0"),
        ("--runs 0", "--runs is 0"),
        ("--max-ms nan", "above 0"),
        ("--max-ms 0", "above 0"),
        ("--runner nowhere", "isn't a file"),
    ],
)
def test_bad_options_are_refused_before_any_device_is_needed(tflite, options, phrase):
    assert_one_line_error(cli("bench", tflite, *options.split()), 2, phrase)


def test_bad_files_are_refused_before_any_device_is_needed(tflite, tmp_path):
    for name in ("notes.tflite", "model.onnx"):
        (tmp_path / name).write_text("version https://git-lfs.example/spec")
    assert_one_line_error(cli("bench"), 2, "Nothing to measure")
    assert_one_line_error(cli("bench", tmp_path / "gone.pte"), 2, "doesn't exist")
    assert_one_line_error(cli("bench", tmp_path / "notes.tflite"), 2, "isn't a .tflite")
    assert_one_line_error(cli("bench", tmp_path / "model.onnx"), 2, ".tflite or .pte")
    assert_one_line_error(cli("bench", tmp_path), 2, "export folder")
    assert_one_line_error(cli("bench", tflite, "--runner", tflite), 2, "neither")


def test_a_damaged_file_on_the_host(tflite, tmp_path):
    (tmp_path / "half.tflite").write_bytes(tflite.read_bytes()[:500])
    assert_one_line_error(cli("bench", tmp_path / "half.tflite", "--device", "host"), 2, "damaged")
