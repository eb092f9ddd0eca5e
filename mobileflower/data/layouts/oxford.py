"""Oxford 102 Flowers as published: jpg/, imagelabels.mat and setid.mat."""

from pathlib import Path

from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError

SPECIES = tuple(Path(__file__).with_name("oxford_species.txt").read_text("utf-8").splitlines())
NUMBERS = tuple(str(number) for number in range(1, len(SPECIES) + 1))
_SPLITS = {"train": "trnid", "val": "valid", "test": "tstid"}


def is_oxford(folder: Path) -> bool:
    return (folder / "imagelabels.mat").exists() or (folder / "setid.mat").exists()


def read_oxford(folder: Path) -> dict[str, PhotoSet]:
    # Some tools unpack 102flowers.tgz into a folder of its own.
    inner = next((j for j in ("jpg", "102flowers/jpg") if (folder / j).is_dir()), None)
    if inner is None:
        raise InputError(f"{folder} lacks Oxford 102's jpg folder. Unpack 102flowers.tgz there.")
    (labels,) = _arrays(folder / "imagelabels.mat", ["labels"], len(SPECIES))
    numbers = _arrays(folder / "setid.mat", list(_SPLITS.values()), len(labels))

    def photo(number: int) -> Photo:
        name = f"{inner}/image_{number:05}.jpg"
        return Photo(folder / name, name, labels[number - 1] - 1)

    return {
        split: PhotoSet(tuple(map(photo, listed)), SPECIES, "", NUMBERS)
        for split, listed in zip(_SPLITS, numbers, strict=True)
    }


def _arrays(path: Path, names: list[str], largest: int) -> list[list[int]]:
    from scipy.io import loadmat

    try:
        stored = loadmat(path)
        arrays = [stored[name].ravel().astype(int).tolist() for name in names]
        if not all(1 <= value <= largest for array in arrays for value in array):
            raise ValueError("a number is out of range")
    # SciPy raises many kinds of exception on a damaged file.
    except Exception as error:
        raise InputError(
            f"{path} is missing, damaged or not Oxford 102's. Download it again."
        ) from error
    return arrays
