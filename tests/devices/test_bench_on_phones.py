import json
import shutil
import sys
from subprocess import run

import pytest

import mobileflower
from mobileflower.formats.tflite.file import TfliteFile
from tests.support import assert_one_line_error, cli

pytestmark = pytest.mark.slow


def test_an_export_is_timed_in_both_formats_and_pushed_only_once(rig, both_formats, tmp_path):
    phone = rig.plug(new=True)
    out = shutil.copytree(both_formats, tmp_path / "out")
    rig.pushes()

    result = mobileflower.bench(out, threads=[1, 2], runs=20)

    assert [(row.runtime, row.threads) for row in result.measurements] == [
        *(("LiteRT 2.5.1", 1), ("LiteRT 2.5.1", 2)),
        *(("ExecuTorch 1.7.0", 1), ("ExecuTorch 1.7.0", 2)),
    ]
    for row in result.measurements:
        timing = row.timing
        assert 0 < timing.median_ms <= timing.p90_ms <= timing.p99_ms
        assert min(timing.load_ms, timing.first_ms, timing.spread_ms, timing.peak_mb) > 0
        assert (timing.runs, row.temperature_c, row.runner) == (20, 31.2, "mobileflower")
        assert (row.device.soc, row.device.android) == ("Snapdragon 8 Gen 3 (SM8650)", "15")
        assert "asimddp" in row.device.cpu_features
    stored = (out / "bench.json").read_text()
    assert len(json.loads(stored)["measurements"]) == 4
    assert phone.serial not in stored and str(tmp_path) not in stored
    assert "Snapdragon 8 Gen 3" in (out / "report.html").read_text()
    assert rig.pushes()

    again = cli("bench", out, "--threads", 1, "--runs", 3)
    assert again.exit_code == 0, again.output
    assert "median ms" in again.stdout and "not a phone" not in again.stdout
    assert rig.pushes() == []

    (phone.storage / "theirs").touch()
    assert cli("bench", "--clean").exit_code == 0
    assert [entry.name for entry in phone.storage.iterdir()] == ["theirs"]


def test_verify_gates_on_the_phones_answers_and_leaves_no_photos(phone, both_formats):
    report = mobileflower.verify(both_formats, device=phone.serial)

    here = mobileflower.verify(both_formats)
    assert [file.ran_on for file in report.files] == ["Rig One"] * 2
    assert report.verdict == here.verdict != "failed"
    assert not list(phone.storage.glob("mobileflower/input*"))


def test_verify_fails_when_only_the_phone_is_wrong(rig, export_folder, tflite):
    phone = rig.plug(new=True)
    assert cli("verify", export_folder, "--device", "all").exit_code == 0
    model = TfliteFile(tflite).model
    tensors = model.subgraphs[0].tensors
    [head] = (t for t in tensors if t.shape[0] == 3 and t.shape[-1] == 16)
    weights = bytes(model.buffers[head.buffer].data)
    [pushed] = phone.storage.glob("mobileflower/*/model.tflite")
    pushed.write_bytes(pushed.read_bytes().replace(weights, weights[16:] + weights[:16]))

    assert_one_line_error(
        cli("verify", export_folder, "--device", "all"), 1, "no longer recognises"
    )


def test_a_cut_short_push_is_repeated_and_a_lost_execute_bit_restored(
    rig, phone, tflite, quick_bench
):
    quick_bench(tflite)
    [library] = phone.storage.glob("mobileflower/*/libgcc_s.so.1")
    library.write_bytes(library.read_bytes()[:1000])
    [loader] = phone.storage.glob("mobileflower/*/ld-linux*")
    loader.chmod(0o644)
    rig.pushes()

    quick_bench(tflite)

    [push] = rig.pushes()
    assert push.endswith("libgcc_s.so.1")


def test_names_and_serials_stay_text(rig, tflite, tmp_path, quick_bench):
    phone = rig.plug(odd_serial="my phone; $(touch pwned) 'x")
    odd = tmp_path / '-é $(touch pwned); `reboot` & "it\'s".tflite'
    odd.write_bytes(tflite.read_bytes() + b"not pushed before")

    [row] = quick_bench("--device", phone.serial, odd)

    assert (row["file"], row["device"]["serial"]) == (str(odd), phone.serial)
    assert not [*rig.folder.rglob("pwned"), *phone.storage.rglob("*reboot*")]


def test_choosing_among_two_phones(rig, tflite, quick_bench, monkeypatch):
    first = rig.plug()
    second = rig.plug(properties={"ro.product.model": "Two", "ro.boot.qemu": "1"})
    assert_one_line_error(cli("bench", tflite), 3, first.serial, second.serial, "--device all")
    assert_one_line_error(cli("bench", tflite, "--device", "nope"), 3, "nope", first.serial)

    monkeypatch.setenv("ANDROID_SERIAL", second.serial)
    [row] = quick_bench(tflite)
    assert (row["device"]["kind"], row["device"]["name"]) == ("virtual", "Android emulator Rig Two")
    rows = quick_bench(tflite, "--device", "all")
    assert sorted(row["device"]["serial"] for row in rows) == [first.serial, second.serial]


def test_a_hot_phone_is_flagged_and_max_ms_is_a_gate(phone, tflite):
    (phone.state / "dumpsys-thermalservice").write_text("Thermal Status: 2\n")
    result = cli("bench", tflite, "--threads", 1, "--runs", 5, "--max-ms", 0.0001)
    assert_one_line_error(result, 1, "over --max-ms")
    assert "THROTTLED: thermal status moderate" in result.stdout


def test_bench_does_not_import_torch(phone, export_folder, tmp_path):
    out = shutil.copytree(export_folder, tmp_path / "out")
    script = (
        "import mobileflower, sys; from mobileflower.devices.adb import client as adb; "
        "adb.find_adb = lambda: sys.argv[2]; mobileflower.bench(sys.argv[1], threads=1, runs=1); "
        "sys.exit('torch' in sys.modules)"
    )
    adb = phone.state.parent / "sdk/platform-tools/adb"
    assert run([sys.executable, "-c", script, out, adb]).returncode == 0


def test_the_rig_has_androids_shell_and_neither_vsock_nor_a_network(rig, phone):
    assert "MIRBSD" in rig.ask("shell", "echo $KSH_VERSION")
    probe = "import socket; print(socket.if_nameindex()); socket.socket(socket.AF_VSOCK)"
    finished = run(rig.inside(sys.executable, "-c", probe), capture_output=True, text=True)
    assert "PermissionError" in finished.stderr
    assert "'lo'" in finished.stdout and "eth" not in finished.stdout
