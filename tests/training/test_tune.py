import json
from dataclasses import replace
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mobileflower
from mobileflower import GateFailed
from mobileflower.models.runs import load_run
from mobileflower.tuning import search
from mobileflower.tuning.selection import Goal, Trial
from tests.devices.conftest import no_outside_phones, rig, running_rig  # noqa: F401
from tests.support import assert_one_line_error, cli
from tests.training.conftest import STORED_RUN

trials = st.lists(
    st.builds(
        Trial,
        st.just("net"),
        st.integers(32, 224),
        st.floats(1, 100),
        st.integers(0, 9),
        st.floats(0, 100),
        st.floats(0, 5),
    ),
    min_size=1,
    unique_by=lambda trial: trial.size,
)


@pytest.fixture
def options(tiny, monkeypatch):
    monkeypatch.setattr(search, "_MOST_EPOCHS", 1)
    monkeypatch.setattr(search, "_MOST_ROUNDS", 2)
    monkeypatch.setattr(search, "_CALIBRATION_PHOTOS", 6)
    return {"archs": [tiny["arch"]], "weights": tiny["weights"], "teacher": STORED_RUN}


def test_a_killed_search_resumes_and_writes_a_run(
    photo_folder, options, tmp_path, killed_after, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # A computer without QEMU.
    options |= {"sizes": [48, 32], "max_drop": 100}
    with killed_after(12):
        mobileflower.tune(photo_folder, tmp_path, **options)
    with killed_after(17, expected=False):
        result = mobileflower.tune(photo_folder, tmp_path, resume=True, **options)

    assert result.unit == "multiply-adds"
    assert sorted((t.size, t.epochs) for t in result.trials) == [
        (size, epochs) for size in (32, 48) for epochs in (0, 1, 2)
    ]
    assert result.chosen.size == load_run(tmp_path).preprocessing.size == 32
    assert load_run(tmp_path).ending == "open"
    assert result.held_out.top1 > 60
    assert "model.tflite loses" in result.gate
    assert len(json.loads((tmp_path / "tuning.json").read_text())["trials"]) == 6
    assert (tmp_path / "tuning.png").exists()


@pytest.mark.slow
def test_a_phone_times_candidates_and_none_may_fit(photo_folder, options, tmp_path, rig):  # noqa: F811
    rig.plug()
    with pytest.raises(GateFailed, match=r"\d milliseconds on one thread of Rig One") as failure:
        mobileflower.tune(photo_folder, tmp_path, max_ms=1e-4, sizes=[32, 64], **options)
    assert [trial.size for trial in failure.value.result.trials] == [32]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_npus_compiler_prices_candidates(photo_folder, options, tmp_path):
    if not find_spec("onnxruntime_qnn"):
        pytest.skip("needs the extra npu")
    with pytest.raises(GateFailed, match=r"\d estimated cycles") as failure:
        mobileflower.tune(photo_folder, tmp_path, max_cycles=1, sizes=[32], **options)
    assert failure.value.result.trials[0].cost > 100


class Scripted(search.Search):
    """Each round takes a candidate to its next validation loss. Nothing trains."""

    def __init__(self, losses):
        self.goal, self.losses, self.order = Goal(max_cost=10), losses, []

    def _once(self, key, work):
        return 60

    def _distilled(self, trial, number, seconds):
        self.order.append((trial.arch, trial.epochs))
        loss = self.losses[trial.arch].pop(0)
        return replace(trial, epochs=trial.epochs + 1, top1=100 - 10 * loss, log_loss=loss)


def test_time_goes_to_whatever_still_improves_and_a_worse_round_is_dropped():
    scripted = Scripted({"a": [0.5, 0.4, 0.45], "b": [0.6, 0.3, 0.35]})
    trials = scripted.refine([Trial("a", 96, 1, 0, 91, 0.9), Trial("b", 96, 1, 0, 90, 1.0)])
    assert scripted.order == [("a", 0), ("b", 0), ("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert scripted.goal.choose(trials, 200) == Trial("b", 96, 1, 2, 97, 0.3)


def test_a_time_limit_needs_a_phone(photo_folder, tmp_path):
    result = cli("tune", photo_folder, "--max-ms", 5, "-o", tmp_path)
    assert_one_line_error(result, 3, "Without a phone", "--max-instructions")


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        (["--max-ms", 5, "--max-drop", 1], "only one of"),
        (["--minutes", 0], "--minutes is 0"),
        (["--max-ms", 5, "--device", "emulated"], "one phone's serial"),
        (["--teacher", "none"], "needs a teacher"),
    ],
)
def test_bad_options(given, phrase, photo_folder, tmp_path):
    assert_one_line_error(cli("tune", photo_folder, *given, "-o", tmp_path), 2, phrase)


@given(trials, st.floats(0, 10))
def test_the_cheapest_within_the_drop_is_chosen(trials, drop):
    chosen, best = Goal(max_drop=drop).choose(trials, 100), max(t.top1 for t in trials)
    assert chosen.top1 >= best - drop - 1e-6
    assert all(t.top1 < best - drop for t in trials if t.cost < chosen.cost)


@given(trials)
def test_a_cost_limit_is_never_passed(trials):
    goal = Goal(max_cost=trials[0].cost)
    assert all(
        t.cost <= goal.max_cost for t in [goal.choose(trials, 100), *goal.survivors(trials, 3)]
    )


def test_a_lucky_photo_does_not_decide():
    lucky, steady = Trial("a", 96, 1, 1, 94, 0.3), Trial("b", 96, 1, 9, 93.5, 0.2)
    assert Goal(max_cost=1).choose([lucky, steady], photos=200) == steady
    assert Goal(max_cost=1).choose([lucky, steady], photos=20_000) == lucky
