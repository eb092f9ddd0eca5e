"""Scoring any exporter's file on its real runtime, against the float model."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter

from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.devices.qemu.instructions import count_instructions
from mobileflower.formats.executorch.private import read_program
from mobileflower.formats.registry import open_exported
from mobileflower.memory import keep_freed_memory
from mobileflower.models.classifier import normalised
from mobileflower.models.loading import load_classifier


def score(file: Path, arch: str, folder: Path, results: Path, counter: str | None) -> dict:
    keep_freed_memory()
    pixels, labels = _test_photos(folder)
    network = arch.partition(":")[2]
    kept = results / f"{network}.float.npy"
    if not kept.exists():
        model = load_classifier(folder / f"{network}.safetensors", arch=arch)
        np.save(kept, model.probabilities(pixels).argmax(1))
    reference = np.load(kept)
    if file.with_name("report.json").exists():
        ours = open_exported(file)
        answers, partitions = ours.probabilities(pixels).argmax(1), ours.structure().partitions
    else:
        answers, partitions = (_peer_tflite if file.suffix == ".tflite" else _peer_pte)(
            file, pixels
        )
    if counter:
        instructions = int(subprocess.check_output([counter, file]).split()[0])
    else:
        instructions = count_instructions(file)
    return {
        "float_top1": 100 * float(np.mean(reference == labels)),
        "top1": 100 * float(np.mean(answers == labels)),
        "changed": 100 * float(np.mean(answers != reference)),
        "instructions": instructions / 1e6,
        "partitions": partitions,
    }


@cache
def _test_photos(folder: Path) -> tuple[Pixels, np.ndarray]:
    names = (folder / "labels.txt").read_text("utf-8").splitlines()
    photos = relabelled(open_dataset(folder / "test").everything, names)
    return load_pixels(photos.photos, Preprocessing()), photos.labels


def _peer_tflite(file: Path, pixels: Pixels) -> tuple[np.ndarray, int]:
    interpreter = Interpreter(str(file))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = source["quantization"]
    answers = []
    for photo in pixels:
        real = normalised(torch.tensor(photo[None]), Preprocessing()).permute(0, 2, 3, 1).numpy()
        stored = np.round(real / scale + zero).clip(-128, 127).astype(np.int8)
        interpreter.set_tensor(source["index"], stored)
        interpreter.invoke()
        answers.append(interpreter.get_tensor(result["index"]).argmax())
    plan = [step["op_name"] for step in interpreter._get_ops_details()]
    return np.array(answers), plan.count("DELEGATE")


def _peer_pte(file: Path, pixels: Pixels) -> tuple[np.ndarray, int]:
    import executorch.kernels.quantized  # noqa: F401
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(file)
    forward = program.load_method("forward")
    inputs = (normalised(torch.tensor(photo[None]), Preprocessing()) for photo in pixels)
    answers = [int(forward.execute([real.contiguous()])[0].argmax()) for real in inputs]
    return np.array(answers), len(read_program(file.read_bytes())[1])
