"""What Qualcomm's NPU needs of an app, besides its library."""

import re

from mobileflower.android.bundle.app_module import AppModule
from mobileflower.android.bundle.changes import Changes
from mobileflower.android.gradle.script import as_bytes, newline_of, read_text, unix_lines
from mobileflower.android.runtimes import RUNTIMES

_DRIVER = "libcdsprpc.so"
_PLUGINS = ("libLiteRtDispatch_Qualcomm.so", "libLiteRtCompilerPlugin_Qualcomm.so")


def prepare_for_npu(changes: Changes, module: AppModule) -> None:
    _declare_driver(changes, module)
    sources = module.build.folder / "src"
    if not all(next(sources.glob(f"*/jniLibs/*/{name}"), None) for name in _PLUGINS):
        changes.ask(
            "Until the app has LiteRT's two plugins for Qualcomm, the classifier uses the CPU. "
            f"Take them from the NPU libraries of its release {RUNTIMES['tflite'].library.version} "
            f"on GitHub, and put them in {changes.name(sources)}/main/jniLibs/arm64-v8a:",
            *_PLUGINS,
        )


def _declare_driver(changes: Changes, module: AppModule) -> None:
    """With no <application> to add to, the same line in LiteRT's own manifest is left to serve."""
    text = read_text(module.manifest) if module.manifest.is_file() else ""
    plain = re.sub(r"(?s)<!--.*?-->", lambda comment: " " * len(comment[0]), unix_lines(text))
    end = re.search(r"(?m)^([ \t]*)</application\s*>", plain)
    if end and _DRIVER not in plain:
        line = f'<uses-native-library android:name="{_DRIVER}" android:required="false" />'
        added = f"{end[1] * 2}{line}{newline_of(text)}"
        if "xmlns:android" in plain:
            changes.write(
                module.manifest, as_bytes(text[: end.start()] + added + text[end.start() :])
            )
