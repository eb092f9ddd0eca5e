import pytest

import mobileflower


@pytest.fixture(scope="session")
def odd_export(tmp_path_factory, tiny_module, photo_folder):
    """A second export, of both kinds of file, with a crop, an oblong input and awkward labels."""
    out = tmp_path_factory.mktemp("export") / "an out folder"
    mobileflower.export(
        tiny_module,
        targets=["tflite", "executorch"],
        labels=['St John\'s "wort", $price ${x} \\n', "桜 وردة 🌸", "#1 = {{ é }} */"],
        calibration=photo_folder / "poppy",
        size=(40, 48),
        resize="crop",
        max_drop=100,
        out=out,
    )
    return out
