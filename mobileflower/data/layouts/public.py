"""Public photo sets that can be given by name. Each is downloaded once, checked and cached."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from mobileflower import progress
from mobileflower.data.layouts.archives import is_archive, unpack
from mobileflower.errors import MissingError
from mobileflower.folders import cache_folder, replacing


@dataclass(frozen=True)
class PublicSet:
    address: str
    sha256: dict[str, str]
    """Each file's checksum, as TensorFlow Datasets publishes it."""
    megabytes: int


PUBLIC_SETS = {
    "flower_photos": PublicSet(
        "https://storage.googleapis.com/download.tensorflow.org/example_images/",
        {"flower_photos.tgz": "4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c"},
        229,
    ),
    "flowers102": PublicSet(
        "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/",
        {
            "imagelabels.mat": "4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d",
            "setid.mat": "46b8678f91fd95d3c8f4feab80d271a6c834a1dd896fe29fd3e6ad9ce5c8dccd",
            "102flowers.tgz": "2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246",
        },
        345,
    ),
}


def fetch(name: str) -> Path:
    """The set's folder in the cache. It appears whole or not at all."""
    folder = cache_folder("datasets") / name
    if folder.is_dir():
        return folder
    public = PUBLIC_SETS[name]
    progress.note(f"Downloading {name} ({public.megabytes} MB) to {folder}")
    with FileLock(cache_folder("locks") / name):
        if not folder.is_dir():  # Another process may have fetched it meanwhile.
            _unpack([_download(public, file) for file in public.sha256], folder)
    return folder


def _unpack(downloads: list[Path], folder: Path) -> None:
    with replacing(folder) as draft:
        draft.mkdir()
        for download in downloads:
            if is_archive(download):
                unpack(download, draft)
            else:
                shutil.copy(download, draft)
    for download in downloads:
        download.unlink()


def _download(public: PublicSet, file: str) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    address = public.address + file
    by_hand = "download it yourself, unpack it and give its folder"
    try:
        path = pooch.retrieve(address, public.sha256[file], file, cache_folder("downloads"))
    except OSError as error:
        raise MissingError(
            f"Can't download {address} ({error.strerror or type(error).__name__}). "
            f"Check the network and try again, or {by_hand}."
        ) from error
    except ValueError as error:
        raise MissingError(
            f"The download of {address} doesn't match its checksum. Try again, or {by_hand}."
        ) from error
    return Path(path)
