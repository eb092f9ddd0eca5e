import os
import subprocess
import sys
from importlib import metadata, resources

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.devices import answers as running
from mobileflower.devices.qemu.instructions import count_in_log
from mobileflower.devices.runners import linux_libraries
from mobileflower.formats.registry import open_exported
from tests.support import assert_one_line_error, cli, draw_flower

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def pixels():
    return np.stack([Preprocessing(32).fit(draw_flower(n % 3, 500 + n)) for n in range(200)])


@slow
@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("model.tflite", "emulated"),
        ("model.pte", "emulated"),
        ("model.tflite", "emulated:a53"),
        ("model.tflite", "emulated:i8mm"),
    ],
)
def test_arm_kernels_agree_with_the_host(both_formats, pixels, name, device, monkeypatch):
    monkeypatch.setattr(running, "_GROUP_BYTES", pixels.nbytes * 2 // 3)
    file = both_formats / name
    [arm] = running.probabilities_on(device, file, np.array_split(pixels, 13))
    host = open_exported(file).probabilities(pixels)
    assert "emulated" in arm.device
    assert len(set(host.argmax(1))) == 3
    assert (arm.probabilities.argmax(1) == host.argmax(1)).mean() >= 0.99
    np.testing.assert_allclose(arm.probabilities, host, atol=0.05)


@slow
def test_the_instruction_count_repeats_and_gates(tflite):
    [row] = mobileflower.bench(tflite, device="emulated").measurements
    # The tiny model does 68,000 multiplications, and an instruction does at most 16.
    assert 68_000 / 16 < row.instructions < 200_000
    assert row.timing is None

    limit = row.instructions * 0.99
    result = cli("bench", tflite, "--device", "emulated", "--max-instructions", limit)
    assert_one_line_error(result, 1, f"{row.instructions:,} instructions")
    assert "not a phone's latency" in result.stdout


@slow
def test_the_committed_runners_are_what_their_source_builds(tmp_path):
    runners = resources.files("mobileflower_android_assets") / "runners"
    environment = os.environ | {"PYTHON": sys.executable}
    subprocess.run(["bash", runners / "build", tmp_path], check=True, env=environment)
    for name in ("tflite-runner", "executorch-runner"):
        assert (tmp_path / name).read_bytes() == (runners / "arm64-v8a" / name).read_bytes()


def test_the_runners_runtimes_are_the_exporters():
    for wheel in linux_libraries.WHEELS.values():
        assert metadata.version(wheel.name).split(".")[:2] == wheel.version.split(".")[:2]


def test_without_qemu(tflite, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert_one_line_error(cli("bench", tflite, "--device", "emulated"), 3, "qemu-user")


@slow
@pytest.mark.parametrize("hang", ["exec sleep 600", "while :; do echo spinning >&2; done"])
def test_a_count_that_never_ends_is_stopped(tflite, tmp_path, monkeypatch, hang):
    qemu = tmp_path / "qemu-aarch64"
    qemu.write_text(f"#!/bin/sh\n{hang}\n")
    qemu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("MOBILEFLOWER_DEVICE_TIMEOUT", "1")
    assert_one_line_error(cli("bench", tflite, "--device", "emulated"), 3, "no progress")


def qemu_log(lengths, phases, disassembles):
    """The log of running the numbered blocks in `phases`, with a mark between phases."""
    log, translated = "", set()
    for number, phase in enumerate(phases):
        log += "\nmobileflower-mark\n" * (number > 0)
        for block in phase:
            if block not in translated:
                translated.add(block)
                count = lengths[block]
                raw = "".join(
                    f"\nOBJD-T: {'1f2003d5' * min(8, count - n)}" for n in range(0, count, 8)
                )
                code = (
                    f"0x{block}:  d503201f  nop\n" * count
                    if disassembles
                    else f"0x{block}:  {raw}\n"
                )
                log += f"----------------\nIN: main\n{code}\n"
            thread = block % 2 if number == 0 else 0
            log += f"Trace {thread}: 0x7f{block:02} [0/{block}/1/0] \n"
    return log.encode()


@given(
    st.lists(st.integers(1, 40), min_size=5, max_size=5),
    st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=12), min_size=3, max_size=3),
    st.booleans(),
    st.integers(1, 300),
)
def test_counting_is_exact_however_the_log_arrives(lengths, phases, disassembles, chunk):
    log = qemu_log(lengths, phases, disassembles)
    chunks = [log[start : start + chunk] for start in range(0, len(log), chunk)]
    assert count_in_log(chunks) == sum(lengths[block] for block in phases[1])


def test_an_incomplete_log_gives_no_count():
    assert count_in_log([qemu_log([3], [[0], [0]], True)]) is None
    assert count_in_log([qemu_log([3], [[0], [0], [0]], True).replace(b"IN:", b"NEW:")]) is None
