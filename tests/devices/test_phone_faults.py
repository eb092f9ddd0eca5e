"""Each fault gives one clear line and exit status 3, and never a hang."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import assert_one_line_error, cli

slow = pytest.mark.slow


def interrupted_bench(phone, tflite, interrupt, threads=1):
    """A long bench, whose runner is handed to `interrupt` once it has loaded the model."""
    from tests.devices.rig import wait_for

    def watch():
        [runner] = wait_for(lambda: phone.programs("time"))
        wait_for(lambda: any("model.tflite" in area.path for area in runner.memory_maps()))
        interrupt(runner)

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        result = cli("bench", tflite, "--threads", threads, "--runs", 100_000)
        watching.result()
    return result


def test_no_adb(tflite, export_folder):
    assert_one_line_error(cli("bench", tflite), 3, "adb isn't installed", "--device emulated")
    assert_one_line_error(cli("verify", export_folder, "--device", "all"), 3, "adb isn't")


@slow
def test_no_phone(rig, tflite):
    assert_one_line_error(cli("bench", tflite), 3, "No phone", "USB debugging")


@slow
def test_unauthorised(rig, tflite):
    phone = rig.plug(locked=True)
    assert_one_line_error(cli("bench", tflite), 3, phone.serial, "unauthorised", "accept")


@slow
def test_unplugged_in_mid_run_and_then_offline(phone, tflite):
    result = interrupted_bench(phone, tflite, lambda runner: phone.unplug())
    assert_one_line_error(result, 3, phone.serial, "disconnected")
    assert_one_line_error(cli("bench", tflite), 3, phone.serial, "offline")


@slow
@pytest.mark.parametrize("abi", ["armeabi-v7a", "x86_64"])
def test_an_abi_without_a_runner(rig, tflite, abi):
    rig.plug(properties={"ro.product.cpu.abi": abi})
    assert_one_line_error(cli("bench", tflite), 3, abi, "--runner")


@slow
def test_no_space(rig, tflite):
    rig.plug(storage_bytes=2_000_000)
    assert_one_line_error(cli("bench", tflite), 3, "no space", "--clean")


@slow
def test_a_runner_that_crashes_while_on_the_threads_it_was_given(phone, tflite):
    from tests.devices.rig import wait_for

    def crash(runner):
        wait_for(lambda: runner.num_threads() >= 6)
        runner.send_signal(signal.SIGABRT)

    result = interrupted_bench(phone, tflite, crash, threads=6)
    assert_one_line_error(result, 3, "crashed with SIGABRT")


@slow
def test_a_runner_that_never_ends(phone, tflite, monkeypatch):
    from tests.devices.rig import wait_for

    monkeypatch.setenv("MOBILEFLOWER_DEVICE_TIMEOUT", "5")
    result = interrupted_bench(phone, tflite, lambda runner: runner.suspend())
    assert_one_line_error(result, 3, "The runner", "no progress for 5 s")
    wait_for(lambda: not phone.programs("time"), seconds=10)


@slow
def test_a_model_that_is_cut_short_is_blamed(phone, both_formats, tmp_path):
    for whole in both_formats.glob("model.*"):
        half = tmp_path / whole.name
        half.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
        assert_one_line_error(cli("bench", half), 2, str(half), "cut short")
