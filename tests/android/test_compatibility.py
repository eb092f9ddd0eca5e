"""tests/clients holds the same verdicts against the real MediaPipe and Task Library."""

import contextlib

import numpy as np
import pytest

from mobileflower import InputError
from mobileflower.formats.tflite.compatibility import check_compatibility
from tests.android.foreign_models import CASES, LIBRARIES, TASK, write_model


def test_our_files_suit_every_library_and_a_crop_is_remarked_on(export_folder, odd_export):
    plain = check_compatibility(export_folder / "model.tflite")
    assert [(v.library, v.accepted, v.reasons) for v in plain] == [(n, True, []) for n in LIBRARIES]
    for verdict in check_compatibility(odd_export / "model.tflite"):
        assert verdict.accepted and "crop" in verdict.reasons[0]


@pytest.mark.parametrize("case", CASES)
def test_a_foreign_file_is_refused_by_the_right_libraries_for_the_right_reason(tmp_path, case):
    traits, refusing, phrase = CASES[case]
    verdicts = check_compatibility(write_model(tmp_path / "model.tflite", **traits))
    assert {v.library: v.accepted for v in verdicts} == {n: n not in refusing for n in LIBRARIES}
    for verdict in verdicts:
        if verdict.library in (refusing or LIBRARIES):
            assert phrase in " ".join(verdict.reasons)


@pytest.mark.parametrize("traits", [{"custom": "Mystery"}, {"listed": ("TILE", 99)}])
def test_unknown_operators_leave_the_verdict_open(tmp_path, traits):
    for verdict in check_compatibility(write_model(tmp_path / "model.tflite", **traits)):
        assert verdict.accepted is None and verdict.reasons


def test_the_task_library_refuses_an_operator_newer_than_its_own(tmp_path):
    file = write_model(tmp_path / "model.tflite", listed=("FULLY_CONNECTED", 12))
    verdicts = {verdict.library: verdict for verdict in check_compatibility(file)}
    assert [name for name in LIBRARIES if verdicts[name].accepted is False] == [TASK]
    assert "version 12 of FULLY_CONNECTED" in verdicts[TASK].reasons[0]


def test_a_damaged_file_gives_verdicts_or_one_line(tmp_path):
    path = write_model(tmp_path / "model.tflite")
    whole, random = path.read_bytes(), np.random.default_rng(0)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="cut short"):
        check_compatibility(path)
    for _ in range(150):
        spoiled = np.frombuffer(whole, np.uint8).copy()
        spoiled[random.integers(len(whole), size=3)] = random.integers(256, size=3)
        path.write_bytes(spoiled.tobytes())
        with contextlib.suppress(InputError):
            assert len(check_compatibility(path)) == len(LIBRARIES)
