"""From another tool's file to an `ImportedModel`, with its labels and preprocessing settled."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from mobileflower import progress
from mobileflower.data.labels.files import read_labels
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.formats.foreign import Network
from mobileflower.formats.registry import open_foreign, target_of
from mobileflower.model import Ending
from mobileflower.models.imported.keras import converted, is_tensorflow_model
from mobileflower.models.imported.model import ImportedModel
from mobileflower.models.importing.naming import output_labels
from mobileflower.models.options import (
    ModelOptions,
    ModelSource,
    announce,
    given_options,
    preprocessing_overrides,
    settled,
)


def is_model_file(model: ModelSource) -> bool:
    """Whether it names a file that holds its whole network, as a checkpoint doesn't."""
    if not isinstance(model, str | Path):
        return False
    path = Path(model).expanduser()
    return is_tensorflow_model(path) or (bool(target_of(path)) and not path.is_dir())


def open_imported(
    path: Path,
    classes: Sequence[str] = (),
    *,
    exporting: bool = False,
    **options: Unpack[ModelOptions],
) -> ImportedModel:
    """`classes` are the photos' class names, which label the outputs if nothing else does."""
    if unwanted := given_options(options).keys() & {"arch", "activation"}:
        raise InputError(f"{path} holds its whole network. Leave --{min(unwanted)} out.")
    overrides = preprocessing_overrides(options)
    size = (overrides["size"], overrides["width"]) if "size" in overrides else None
    file = converted(path, size) if is_tensorflow_model(path) else path
    try:
        network = open_foreign(file, size)
    except InputError as error:
        # Users know a converted file by the name of its source.
        raise InputError(str(error).replace(str(file), str(path))) from error
    network.path = path
    if exporting:
        network.refuse_unless_float()

    preprocessing, assumed = settled(Preprocessing(**network.likely), network.stated, options)
    if (preprocessing.channels == "grey") != (network.shape[2] == 1):
        takes = "grey" if network.shape[2] == 1 else "colour"
        raise InputError(f"{path} takes {takes} photos. Leave --channels out.")
    announce(path.name, preprocessing, assumed)
    given = options.get("labels")
    stored = network.labels or (_beside(path, network) if given is None else ())
    labels = output_labels(network.outputs, given, stored, classes)
    ending = _ending(network, options.get("ending"))
    return ImportedModel(network, file, path.stem, labels, preprocessing, ending, assumed)


def _ending(network: Network, given: Ending | None) -> Ending:
    if network.outputs == 1:
        return "softmax"
    if network.scores == "logits":
        return given or "softmax"
    if given not in (None, network.scores):
        raise InputError(f"{network.path} ends in a {network.scores}. Leave --ending out.")
    return network.scores


def _beside(path: Path, network: Network) -> list[str]:
    """The labels.txt that Teachable Machine and Custom Vision put next to the model."""
    folder = path.absolute().parent
    file = (folder.parent if path.name == "saved_model.pb" else folder) / "labels.txt"
    with suppress(InputError):
        if len(labels := read_labels(file, number_repeats=True)) in (
            network.outputs,
            max(network.outputs, 2),
        ):
            progress.note(f"Taking the labels from {file}.")
            return list(labels.values())
    return []
