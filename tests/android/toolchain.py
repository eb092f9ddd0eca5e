"""The JDK, and the compilers and libraries that Maven fetches for `jvm/pom.xml`."""

import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from mobileflower.folders import replacing

POM = Path(__file__).with_name("jvm") / "pom.xml"
CACHE = user_cache_path("mobileflower-tests")
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
# Where `.ci/install-app` puts the JDK and Maven that a machine lacks.
PATH = os.pathsep.join([str(CACHE / "jdk" / "bin"), os.environ["PATH"]])


def program(name):
    found = shutil.which(name, path=PATH)
    assert found, f"Put {name} on PATH, or run .ci/install-app."
    return found


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": PATH})
    assert done.returncode == 0, done.stdout + done.stderr


def java():
    return [program("java"), *QUICK_START]


@cache
def libraries():
    folder = CACHE / f"libraries-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            with replacing(folder) as draft:
                copy = ["dependency:copy-dependencies", f"-DoutputDirectory={draft}"]
                run(program("mvn"), "-q", "-B", "-f", POM, *copy)
    return folder


def compile_all(work, declarations):
    """Compile as Gradle does: Kotlin, reading the Java sources, and then Java."""
    classes = work / "classes"
    class_path = os.pathsep.join(map(str, [classes, *libraries().glob("kotlin-stdlib-*.jar")]))
    kotlin, sources = (
        [*work.rglob(pattern), *declarations.rglob(pattern)] for pattern in ("*.kt", "*.java")
    )
    common = ["-Werror", "-cp", class_path, "-d", classes]
    kotlinc = ["-cp", libraries() / "*", "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler"]
    classes.mkdir()
    run(*java(), *kotlinc, "-no-stdlib", "-jvm-target", "1.8", *common, *kotlin, *sources)
    javac = [program("javac"), *(f"-J{flag}" for flag in QUICK_START)]
    run(*javac, "--release", "8", "-Xlint:-options", *common, *sources)
    return class_path
