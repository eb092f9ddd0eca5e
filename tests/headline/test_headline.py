"""Real networks stay as close to float as the committed figures. `figures.py` renews those."""

import json

import pytest

from tests.headline import figures

REFERENCE = json.loads(figures.REFERENCE.read_text("utf-8"))
# Another processor may round some weights the other way.
LEEWAY = 1.25


@pytest.mark.slow
@pytest.mark.parametrize("arch", figures.PRETRAINED)
def test_a_pretrained_network_keeps_its_answers_in_int8(arch, tmp_path):
    for target, distance in figures.pretrained_distances(arch, tmp_path).items():
        assert 0 < distance <= LEEWAY * REFERENCE[arch][target], target


def test_the_builtin_model_gives_its_known_answers():
    for photo, scores in figures.builtin_answers().items():
        assert scores == pytest.approx(REFERENCE["builtin_answers"][photo], abs=2e-3), photo


def test_the_builtin_model_keeps_its_answers_in_int8(tmp_path):
    assert 0 < figures.builtin_distance(tmp_path) <= LEEWAY * REFERENCE["builtin_distance"]
