"""benchmark_model and executor_runner, played by the rig's stand-ins."""

from pathlib import Path

import pytest

from mobileflower.devices.runners import android_binaries, benchmark_model, executor_runner
from tests.support import assert_one_line_error, cli

slow = pytest.mark.slow
STAND_INS = Path(__file__).parent / "rig/stand_ins"


@pytest.fixture
def googles(monkeypatch, tmp_path):
    def download(name):
        (tmp_path / name).write_bytes((STAND_INS / "benchmark_model").read_bytes())
        return tmp_path / name

    monkeypatch.setattr(android_binaries, "download", download)


@slow
@pytest.mark.parametrize("taken", ["whole", "part"])
def test_the_report_says_how_much_the_gpu_took(phone, tflite, googles, quick_bench, taken):
    (phone.state / "accelerator").write_text(taken)
    [row] = quick_bench(tflite, "--accelerator", "gpu")
    assert (row["runner"], row["accelerator"], row["delegation"]) == (
        "benchmark_model",
        "gpu",
        taken,
    )
    figures = [row["timing"][name] for name in ("median_ms", "first_ms", "load_ms", "peak_mb")]
    assert figures == [4.15, 9.1, 41.5, 23.5]
    assert row["timing"]["p99_ms"] is None
    assert row["reason"] == (None if taken == "whole" else "PAD: Invalid paddings tensor shape")


@slow
def test_a_refusal_gives_its_reason_and_no_cpu_times(phone, tflite, googles):
    (phone.state / "accelerator").write_text("none")
    result = cli("bench", tflite, "--accelerator", "gpu")
    assert_one_line_error(result, 3, "GPU", "refused model.tflite: Failed to load libOpenCL.so.")
    assert "median" not in result.stdout


@slow
def test_the_npu_gets_its_libraries(phone, tflite, googles, quick_bench, tmp_path, monkeypatch):
    monkeypatch.setenv("QAIRT_SDK_ROOT", str(tmp_path))
    assert_one_line_error(cli("bench", tflite, "--accelerator", "npu"), 3, "QAIRT_SDK_ROOT")
    names = "System", "Htp", "HtpV75Stub", "HtpPrepare"
    paths = [f"aarch64-android/libQnn{name}.so" for name in names]
    for path in (*paths, "hexagon-v75/unsigned/libQnnHtpV75Skel.so"):
        (tmp_path / "lib" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lib" / path).write_text(path)

    quick_bench(tflite, "--accelerator", "npu")

    [skeleton] = phone.storage.glob("mobileflower/*/libQnnHtpV75Skel.so")
    assert skeleton.with_name("libLiteRtDispatch_Qualcomm.so").exists()
    folder = f"/data/local/tmp/mobileflower/{skeleton.parent.name}"
    words = (phone.state / "calls").read_text().split()
    assert {"--use_npu=true", f"--dispatch_library_path={folder}"} < set(words)
    assert f"ADSP_LIBRARY_PATH={folder}" in words

    compiled = tmp_path / "model.SM8650.pte"
    compiled.write_bytes(b"....ET12 QnnBackend")
    runner = "--runner", STAND_INS / "executor_runner"
    [row] = quick_bench(compiled, "--accelerator", "npu", *runner)
    assert (row["runner"], row["accelerator"]) == ("executor_runner", "npu")
    assert "ADSP_LIBRARY_PATH=/data" in (phone.state / "calls").read_text().splitlines()[-1]


@slow
def test_cross_check_gives_both_figures(phone, tflite, googles, quick_bench):
    rows = quick_bench(tflite, "--cross-check")
    assert [row["runner"] for row in rows] == ["mobileflower", "benchmark_model"]


@slow
def test_a_users_runner_works_on_any_abi(rig, both_formats, quick_bench, tmp_path):
    rig.plug(properties={"ro.product.cpu.abi": "armeabi-v7a"})
    renamed = tmp_path / "my build; $HOME"
    renamed.write_bytes((STAND_INS / "executor_runner").read_bytes())
    [row] = quick_bench(both_formats / "model.pte", "--runner", renamed)
    assert row["runner"] == "executor_runner"
    # The stand-in's nth run takes n ms, and the first three are the warm-up.
    assert [row["timing"][name] for name in ("runs", "first_ms", "median_ms")] == [5, 1, 6]


@slow
def test_a_users_runner_that_hangs_is_stopped(phone, tflite, monkeypatch):
    from tests.devices.rig import wait_for

    (phone.state / "accelerator").write_text("hangs")
    monkeypatch.setenv("MOBILEFLOWER_DEVICE_TIMEOUT", "4")
    result = cli("bench", tflite, "--runner", STAND_INS / "benchmark_model", "--runs", 1)
    assert_one_line_error(result, 3, "The runner", "no progress")
    wait_for(lambda: not phone.programs("sleep"), seconds=10)


def test_older_logs_give_only_the_figures_that_they_hold():
    total_only = executor_runner.read_timing("Model executed successfully 8 time(s) in 20.0 ms.")
    assert (total_only.mean_ms, total_only.median_ms, total_only.typical_ms) == (2.5, None, 2.5)
    log = "count=1 curr=9000\ncount=50 first=2 curr=2 min=1 max=3 avg=1.5e+06 std=40\n"
    timing = benchmark_model.read_timing(log)
    assert (timing.first_ms, timing.mean_ms, timing.median_ms) == (9, 1500, None)
    assert benchmark_model.read_timing("count=1 curr=9000\nSegmentation fault") is None
