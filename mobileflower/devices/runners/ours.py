"""Our own runners, on a phone or under QEMU. Their protocol is in `runner.h`."""

import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.processes import Finished
from mobileflower.devices.qemu.emulator import Emulator
from mobileflower.devices.runners import linux_libraries
from mobileflower.devices.timing.figures import DeviceInfo, Timed, Timing, Workload
from mobileflower.errors import InputError, MissingError
from mobileflower.formats.registry import FORMATS, PHONE_TARGETS, target_of

ABI = "arm64-v8a"
BAD_MODEL = 65


def device_target(file: Path) -> str:
    """The target of a file that is fit to be sent to a device."""
    if not file.exists():
        raise InputError(f"{file} doesn't exist. Check the path.")
    target = target_of(file)
    if target is None or target not in PHONE_TARGETS:
        raise InputError(f"{file} can't run on a phone or under QEMU. Give a .tflite or a .pte.")
    with file.open("rb") as opened:
        if opened.read(8)[4:] != FORMATS[target].identifier:
            raise InputError(
                f"{file} isn't a {FORMATS[target].suffix} model inside. Export it again."
            )
    if target == "tflite":
        _check_flatbuffer(file)
    return target


def _check_flatbuffer(file: Path) -> None:
    """The ARM runtime's loader doesn't verify a file, and crashes on one that is cut short."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        Interpreter(model_content=file.read_bytes())
    except ValueError as error:
        raise InputError(
            f"{file} is damaged, cut short, or too new for this LiteRT. Export it again."
        ) from error


def place_model(device: Phone | Emulator, file: Path) -> str:
    # Under a name of ours: the user's never reaches the phone.
    name = f"model{file.suffix.lower()}"
    return device.place({name: file})[name]


def check_abi(info: DeviceInfo) -> None:
    if info.abi != ABI:
        raise MissingError(
            f"{info.label} has the ABI {info.abi}, and the runners are for {ABI}. Use a 64-bit "
            "ARM phone, or time with a build of your own through --runner."
        )


def results(finished: Finished, last: str, file: Path, info: DeviceInfo) -> list[list[str]]:
    """The words of each line that a runner printed, if it got as far as a line named `last`."""
    lines = [line.split() for line in finished.output.splitlines() if line.strip()]
    if finished.status == BAD_MODEL:
        raise InputError(
            f"{file} doesn't run on {info.label}: {finished.last_words.rstrip('.')}. "
            "Export it again."
        )
    if finished.status or not lines or lines[-1][0] != last:
        raise MissingError(
            f"The runner for {file.name} on {info.label} {finished.ending}. "
            + (
                "Run `mobileflower bench --clean` and try again."
                if info.serial
                else "Export the file again; `mobileflower doctor` checks the installation."
            )
        )
    return lines


def timing_from(finished: Finished, file: Path, info: DeviceInfo) -> Timing:
    lines = results(finished, "runs_ms", file, info)
    values = {name: rest for name, *rest in lines}
    load_ms, first_ms, peak_kb = (float(values[n][0]) for n in ("load_ms", "first_ms", "peak_kb"))
    times = list(map(float, values["runs_ms"]))
    return Timing.of_runs(times, load_ms, first_ms, peak_kb * 1024 / 1e6 or None)


@dataclass(frozen=True)
class Runner:
    """A model and its runner, in place on a device."""

    device: Phone | Emulator
    file: Path
    runtime: str
    launch: tuple[str, ...]
    model: str

    @classmethod
    def install(cls, device: Phone | Emulator, file: Path) -> Runner:
        target = device_target(file)
        check_abi(device.info)
        packages = (
            linux_libraries.GLIBC,
            *linux_libraries.GCC_LIBRARIES,
            linux_libraries.WHEELS[target],
        )
        fetched = [linux_libraries.libraries_of(package) for package in packages]
        placed = {name: path for files in fetched for name, path in device.place(files).items()}
        folders = dict.fromkeys(str(PurePosixPath(path).parent) for path in placed.values())
        built = resources.files("mobileflower_android_assets") / "runners" / ABI
        program = device.place({"runner": Path(str(built), f"{target}-runner")})["runner"]
        launch = placed[linux_libraries.LOADER], "--library-path", ":".join(folders), program
        return cls(device, file, FORMATS[target].release, launch, place_model(device, file))

    def command(self, mode: str, threads: int, *arguments: float) -> list[str]:
        return [*self.launch, mode, self.model, str(threads), *map(str, arguments)]

    def time(self, workload: Workload) -> Timed:
        command = self.command("time", workload.threads, workload.runs, workload.seconds)
        timing = timing_from(self.device.run(command), self.file, self.device.info)
        return Timed("mobileflower", self.runtime, timing)

    def classify(self, pixels: Pixels) -> NDArray[np.float32]:
        """`[N, H, W, 3]` raw pixels to `[N, classes]`, in one process."""
        info = self.device.info
        command = self.command("classify", min(4, max(1, info.cores)), pixels[0].size)
        with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
            photos = Path(scratch, "photos")
            pixels.tofile(photos)
            lines = results(self.device.run(command, stdin=photos), "scores", self.file, info)
        rows = [values for name, *values in lines if name == "scores"]
        if len(rows) != len(pixels):
            raise MissingError(
                f"{info.label} answered for {len(rows)} of {len(pixels)} photos. Try again."
            )
        return np.array(rows, dtype=np.float32)
