"""The aarch64 libraries that the runners need, fetched on first use by pinned version and hash.

They come by package name through ordinary clients, so the user's mirrors and proxies apply.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from mobileflower import progress
from mobileflower.errors import MissingError
from mobileflower.folders import cache_folder, file_digest, replacing
from mobileflower.formats.registry import FORMATS

LOADER = "ld-linux-aarch64.so.1"
_DOWNLOAD_SECONDS = 900


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    sha256: str
    members: dict[str, str]
    """Each library's name, and its path in the package."""

    def download(self, folder: Path) -> Path:
        platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (27, 28)]
        options = ["--no-deps", "--only-binary=:all:", "--python-version=3.14", "--retries=2"]
        command = [sys.executable, "-P", "-m", "pip", "download", "--no-input", *options]
        finished = subprocess.run(
            [*command, *platforms, f"--dest={folder}", f"{self.name}=={self.version}"],
            capture_output=True,
            timeout=_DOWNLOAD_SECONDS,
        )
        if finished.returncode:
            raise MissingError(
                f"pip couldn't download {self.name} {self.version} for ARM. Check the network "
                "and pip's settings, then try again."
            )
        return _verified(next(folder.glob(f"{self.name}-*.whl")), self.sha256)

    def contents(self, scratch: Path) -> dict[str, bytes | None]:
        with zipfile.ZipFile(self.download(scratch)) as wheel:
            return {member: wheel.read(member) for member in self.members.values()}


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    subdirectory: str
    sha256: str
    members: dict[str, str]

    def contents(self, scratch: Path) -> dict[str, bytes | None]:
        return asyncio.run(self._read(scratch / f"{self.name}-{self.version}.conda"))

    async def _read(self, file: Path) -> dict[str, bytes | None]:
        from rattler import Channel, Client, Config
        from rattler.package_streaming import PackageArchive, download_to_path

        channel = Channel(os.environ.get("MOBILEFLOWER_CONDA_FORGE") or "conda-forge")
        client = Client.from_config(Config.load_from_default_locations("mobileflower"))
        url = f"{channel.base_url}{self.subdirectory}/{file.name}"
        try:
            await asyncio.wait_for(download_to_path(client, url, file), _DOWNLOAD_SECONDS)
        except Exception as error:  # rattler's errors share no narrower class.
            raise MissingError(
                f"Couldn't download {self.name} from conda-forge. Check the network, or set "
                "MOBILEFLOWER_CONDA_FORGE to a mirror's address."
            ) from error
        archive = await PackageArchive.from_path(_verified(file, self.sha256))
        return await archive.read_files(self.members.values())


def _under(folder: str, *names: str) -> dict[str, str]:
    return {name: f"{folder}/{name}" for name in names}


_EXECUTORCH_PARTS = (
    "",
    "_threadpool",
    "_backend_xnnpack",
    "_kernels_optimized",
    "_kernels_quantized",
)
WHEELS = {
    "tflite": Wheel(
        "ai_edge_litert",
        FORMATS["tflite"].version,
        "8dd6044fb184fd8beeb0de7d9406c99928bba2aa2dc5fea19ca2fa1a544dda75",
        _under("ai_edge_litert", "libLiteRt.so"),
    ),
    "executorch": Wheel(
        "executorch",
        FORMATS["executorch"].version,
        "0525dc6f43664e1cafde179f326c86c335d1a86b4fa8a093f5297f5b7b8e3ce2",
        _under("executorch/lib", *(f"libexecutorch{part}.so" for part in _EXECUTORCH_PARTS)),
    ),
}
GLIBC = CondaPackage(
    "sysroot_linux-aarch64",
    "2.39-h934ec21_6",
    "noarch",
    "bf817fbdb9953dda8f4b0d3c5bdf23a072c6baf6d39cb80e067f274a9d6feaf2",
    _under(
        "aarch64-conda-linux-gnu/sysroot/lib64",
        *(LOADER, "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0"),
    ),
)
GCC_LIBRARIES = (
    CondaPackage(
        "libstdcxx",
        "16.2.0-hef695bb_7",
        "linux-aarch64",
        "b241a3acfa9cdb1359112864a1241225533c92642de3000d52ae65ef5d3a9786",
        {"libstdc++.so.6": "lib/libstdc++.so.6.0.36"},
    ),
    CondaPackage(
        "libgcc",
        "16.2.0-h205dda4_7",
        "linux-aarch64",
        "eae7a3449d5a3b5351c5427137c076cc3fc826645c7bfc42dc10772b783826f1",
        _under("lib", "libgcc_s.so.1"),
    ),
)


def libraries_of(package: Wheel | CondaPackage) -> dict[str, Path]:
    """The package's libraries by name, all in one folder of the cache."""
    folder = cache_folder(f"arm64/{package.name}-{package.version}")
    files = {name: folder / name for name in package.members}
    with FileLock(cache_folder("locks") / folder.name):
        if not all(file.is_file() for file in files.values()):
            progress.note(f"Fetching {package.name} {package.version} for ARM, once.")
            _fetch(package, folder)
    return files


def _fetch(package: Wheel | CondaPackage, folder: Path) -> None:
    # On its own thread, because the caller's may be running an event loop, as a notebook's is.
    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(1) as pool:
        contents = pool.submit(package.contents, Path(scratch)).result()
        for name, member in package.members.items():
            with replacing(folder / name) as draft:
                draft.write_bytes(contents[member] or b"")
                draft.chmod(0o755)


def _verified(file: Path, sha256: str) -> Path:
    if file_digest(file) != sha256:
        raise MissingError(
            f"The download of {file.name} doesn't match its pinned hash, so it wasn't used. "
            "Check your mirror or proxy, then try again."
        )
    return file
