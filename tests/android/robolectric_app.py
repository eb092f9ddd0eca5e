"""An app under Robolectric, which `jvm/Driver.java` works for us through its pipes.

The runtimes' native code can't load there, so each input comes back to the real runtime here.
"""

from base64 import b64decode
from functools import cache
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from mobileflower.formats.registry import open_exported


class App:
    def __init__(self, process, temporary):
        self.process, self.temporary, self.installed = process, temporary, 0
        self.model = cache(lambda name: open_exported(temporary / name, threads=1))
        self.tamper = lambda scores: scores

    def ask(self, *words):
        self._send(*words, separator="\t")
        lines = []
        while (line := self.process.stdout.readline()) != ">done\n":
            assert line, "the JVM ended"
            if line.startswith((">shape\t", ">run\t")):
                question, name, encoded = line.split("\t")
                model = self.model(name)
                if question == ">shape":
                    self._send(*model.preprocessing.shape, len(model.labels))
                else:
                    pixels = _bytes(encoded).reshape(1, *model.preprocessing.shape, 3)
                    self._send(*self.tamper(model.probabilities(pixels)[0]))
            elif line.startswith(">"):
                lines.append(line[1:-1])
            else:
                print(line, end="")
        return lines

    def install(self, module, compression=ZIP_STORED):
        """Pack the module's two sets of assets as Gradle would."""
        self.installed += 1
        apks = [self.temporary / f"{name}.{self.installed}.apk" for name in ("main", "androidTest")]
        for apk in apks:
            folder = module / "src" / apk.name.partition(".")[0]
            with ZipFile(apk, "w", compression) as archive:
                for file in filter(lambda file: file.is_file(), folder.glob("assets/**/*")):
                    archive.write(file, file.relative_to(folder))
        assert self.ask("install", *apks) == []

    def show(self, image, config="ARGB_8888", space="SRGB", premultiplied=True):
        """Gives the bitmap's real configuration, and whether its gamut is wide."""
        image.save(self.temporary / "photo.png", compress_level=0)
        return self.ask("bitmap", self.temporary / "photo.png", config, space, premultiplied)[0]

    def resized(self, preprocessing, rotation=0):
        height, width = preprocessing.shape
        self.ask("resizer", f"{width} {height}", preprocessing.resize)
        return _bytes(self.ask("resize", rotation)[0]).reshape(height, width, 3).astype(int)

    def pixels(self):
        return _bytes(self.ask("read")[0]).reshape(-1, 4)[:, 1:].astype(int)

    def classify(self, *words):
        """The answer with the chance of none, and then each prediction."""
        pairs = (line.split() for line in self.ask(*words))
        return [(b64decode(label).decode(), float(score)) for label, score in pairs]

    def _send(self, *words, separator=" "):
        print(*words, sep=separator, file=self.process.stdin, flush=True)


def _bytes(encoded):
    return np.frombuffer(bytearray(b64decode(encoded)), np.uint8)
