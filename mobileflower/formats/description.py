"""What every exported file says about itself."""

import json
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.model import Ending

Precision = Literal["int8", "float16", "float32"]
PRECISIONS = get_args(Precision)


@dataclass(frozen=True)
class Description:
    arch: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    precision: Precision
    ending: Ending = "softmax"

    def metadata_json(self) -> str:
        """Everything but the labels. The file itself applies the mean and standard deviation."""
        facts = {"arch": self.arch, "precision": self.precision, "ending": self.ending}
        return json.dumps({"format_version": 1, **facts, **asdict(self.preprocessing)})


def labels_text(labels: tuple[str, ...]) -> bytes:
    return "".join(f"{label}\n" for label in labels).encode()
