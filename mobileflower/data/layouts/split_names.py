"""Which names mean a split: `train`, `Test_Images`, `validationSet`, `seg_train`, `val2017`."""

import re
from dataclasses import dataclass

SPLITS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"),
    "test": ("test", "testing", "holdout"),
}
_SPLIT_OF = {word: split for split, words in SPLITS.items() for word in words}
_FILLER = "(?:data)?set|data|images?|imgs?|photos?|pics|pictures|files|folder|dir|split|jpe?gs?"
_JOINED = re.compile(f"(?<![a-z])({'|'.join(_SPLIT_OF)})({_FILLER}|labels)(?![a-z])")
# Among "bus" and "car", or beside "invalid", these are classes.
_EVERYDAY = ("train", "training", "valid", "dev")


@dataclass(frozen=True)
class SplitName:
    split: str
    word: str
    rest: tuple[str, ...]
    """The name's other words, but for numbers and such words as "set" and "images"."""
    bare: bool
    """Whether the name is that one word."""

    @property
    def could_be_a_class(self) -> bool:
        return bool(self.rest) or self.word == "valid" or (self.bare and self.word in _EVERYDAY)


def split_name(name: str) -> SplitName | None:
    words = words_of(name)
    told = [word for word in words if word in _SPLIT_OF]
    if len({_SPLIT_OF[word] for word in told}) != 1:
        return None
    rest = tuple(word for word in words if word not in told and not is_filler(word))
    return SplitName(_SPLIT_OF[told[0]], told[0], rest, name.lower() == told[0])


def split_of(name: str) -> str | None:
    return told.split if (told := split_name(name)) else None


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", _JOINED.sub(r"\1 \2", spaced))


def is_filler(word: str) -> bool:
    return re.fullmatch(_FILLER, word) is not None
