"""Statistics, and what is read from a phone's own words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobileflower.devices.adb.heat import Heat, throttling
from mobileflower.devices.adb.phone import describe
from mobileflower.devices.timing.figures import Timing

STEADY = Timing.of_runs([5.0] * 60, 1, 1, 1)


@given(st.lists(st.floats(0.01, 1000), min_size=1, max_size=300))
def test_percentiles_are_runs_that_happened(times):
    timing = Timing.of_runs(times, 1, 1, 1)
    for share, value in ((90, timing.p90_ms), (99, timing.p99_ms)):
        assert value in times
        below, up_to = sum(t < value for t in times), sum(t <= value for t in times)
        assert 100 * below < share * len(times) <= 100 * up_to
    assert timing.median_ms == pytest.approx(np.median(times))
    assert timing.spread_ms == pytest.approx(np.std(times), abs=1e-9)


@pytest.mark.parametrize(
    ("answer", "soc"),
    [
        ("[ro.soc.manufacturer]: [QTI]\n[ro.soc.model]: [SM8475]", "Snapdragon 8+ Gen 1 (SM8475)"),
        ("Hardware\t: Qualcomm Technologies, Inc SM7325P", "Snapdragon 778G (SM7325)"),
        ("[ro.board.platform]: [kona]", "Snapdragon 865 or 870 (SM8250)"),
        ("[ro.soc.manufacturer]: [Google]\n[ro.soc.model]: [Tensor G3]", "Google Tensor G3"),
        ("[ro.soc.manufacturer]: [QTI]\n[ro.soc.model]: [SM9999]", "QTI SM9999"),
        ("[ro.board.platform]: []", None),
    ],
)
def test_the_chip_is_named(answer, soc):
    assert describe("serial", answer).soc == soc


def test_the_maker_is_not_repeated():
    answer = "[ro.product.manufacturer]: [motorola]\n[ro.product.model]: [Motorola Edge]"
    assert describe("serial", answer).name == "Motorola Edge"


def test_each_sign_of_throttling():
    cool = Heat.parse("  temperature: 290\nThermal Status: 0\n/a/policy4/scaling_max_freq:2800000")
    capped = Heat.parse("/a/policy4/scaling_max_freq:1400000")
    assert (cool.battery_c, capped.battery_c) == (29, None)
    assert throttling(cool, cool, cool, STEADY) == ()
    assert throttling(cool, capped, capped, STEADY) == ("the CPU's frequency limit fell",)
    assert throttling(cool, Heat.parse("Thermal Status: 3"), cool, STEADY) == (
        "thermal status severe",
    )
    [sign] = throttling(cool, cool, cool, Timing.of_runs([4.0] * 30 + [6.0] * 30, 1, 1, 1))
    assert "50% slower" in sign
    assert throttling(cool, cool, cool, Timing.of_runs([4.0] * 59 + [90.0], 1, 1, 1)) == ()
