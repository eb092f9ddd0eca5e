"""Our .pte, as ExecuTorch's own public tools see it. This guards `private.py`."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.executorch import writer as executorch
from mobileflower.formats.executorch.private import read_program
from mobileflower.formats.registry import open_exported
from mobileflower.graph import ops
from mobileflower.graph.execution import probabilities
from mobileflower.quantize.pipeline import quantize
from tests import networks

PIXELS = networks.drawn_pixels(24)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def graph():
    def body():
        shuffles = networks.shuffle_unit(8), networks.shuffle_unit(8)
        gated = (
            networks.unit(8, 8, activation=nn.SiLU),
            networks.unit(8, 8, activation=nn.Hardswish),
        )
        return nn.Sequential(nn.ReLU(), *shuffles, *gated)

    return quantize(networks.graph_of(networks.around(body)), PIXELS).graph


@pytest.fixture(scope="module")
def path(graph, tmp_path_factory):
    path = tmp_path_factory.mktemp("executorch") / "model.pte"
    executorch.write(graph, networks.description("int8"), path)
    return path


def test_the_public_runtime_runs_it(path):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(path)
    assert list(program.load_method("get_labels").execute([])) == list("abcdef")
    (facts,) = program.load_method("get_metadata").execute([])
    assert json.loads(facts)["size"] == 24
    (answer,) = program.load_method("forward").execute([torch.tensor(PIXELS[:1])])
    answer = np.asarray(answer)
    assert (answer.dtype, answer.shape) == (np.float32, (1, 6))
    np.testing.assert_array_equal(answer, open_exported(path).probabilities(PIXELS[:1]))


def test_it_is_one_delegate_call_and_int8_up_to_the_softmax(path):
    program, (delegate,) = read_program(path.read_bytes())
    assert not any(plan["operators"] for plan in program["execution_plan"])
    kinds = [node["xnode_union_type"] for node in delegate["xnodes"]]
    assert {"XNNSigmoid", "XNNHardswish"} <= set(kinds) and "XNNStaticTranspose" not in kinds
    floats = [v for v in delegate["xvalues"] if v["xvalue_union_type"] == "XNNTensorValue"]
    assert [value["xvalue_union"]["dims"] for value in floats] == [[1, 6], [1, 6]]
    structure = open_exported(path).structure()
    assert (structure.partitions, structure.delegated) == (1, structure.operators)


def test_it_holds_the_graphs_integers_where_the_runtime_keeps_them(graph, path):
    content = path.read_bytes()
    for conv in (node.op for node in graph if isinstance(node.op, ops.Conv)):
        layout = (1, 2, 3, 0) if conv.depthwise else (0, 2, 3, 1)
        for values in (conv.integer.weight.transpose(layout), conv.integer.scales):
            assert values.tobytes() in content
    program, (delegate,) = read_program(content)
    named = {entry["key"] for entry in program["named_data"]}
    assert {entry["named_key"] for entry in delegate["constant_data"][1:]} == named


def test_models_that_share_the_weight_cache_keep_their_own_scores(graph, tmp_path):
    """Set OLDER_EXECUTORCH to a Python that has another release, to try the files on that."""
    last = graph.output
    integer = replace(last.op.integer, scales=last.op.integer.scales / 2)
    halved = replace(last.op, weight=last.op.weight / 2, bias=last.op.bias / 2, integer=integer)
    graphs = [graph, graph.with_nodes([replace(last, op=halved)])]
    for mean in ((0.1, 0.5, 0.9), (0.5, 0.5, 0.5)):
        plain = networks.graph_of(networks.around(nn.ReLU), Preprocessing(24, mean))
        graphs += [plain, quantize(plain, PIXELS).graph]
    paths = [tmp_path / f"{number}.pte" for number in range(len(graphs))]
    for each, path in zip(graphs, paths, strict=True):
        precision = "int8" if each.input.quantization else "float32"
        executorch.write(each, networks.description(precision), path)
    np.save(tmp_path / "pixels.npy", PIXELS[:1])
    python = os.environ.get("OLDER_EXECUTORCH", sys.executable)
    script = Path(__file__).with_name("with_weight_cache.py")
    # glibc then overwrites what is freed, so that reading it shows.
    environment = os.environ | {"MALLOC_PERTURB_": "165"}
    subprocess.run([python, script, tmp_path / "pixels.npy", *paths], check=True, env=environment)
    for each, path in zip(graphs, paths, strict=True):
        expected = probabilities(each, PIXELS[:1])
        np.testing.assert_allclose(np.load(f"{path}.npy"), expected, atol=0.01, err_msg=path.name)
