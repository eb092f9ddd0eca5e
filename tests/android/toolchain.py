"""The JDK, and the compilers and libraries that Maven fetches for `jvm/pom.xml`."""

import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from zipfile import ZipFile

from filelock import FileLock
from platformdirs import user_cache_path

from mobileflower.android.runtimes import RUNTIMES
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


@cache
def libraries():
    """A folder of the archives, with each .aar's classes beside it as a .jar."""
    litert = f"-Dlitert={RUNTIMES['tflite'].library.version}"
    digest = hashlib.sha256(POM.read_bytes() + litert.encode()).hexdigest()
    folder = CACHE / f"libraries-{digest[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            with replacing(folder) as draft:
                copy = ["dependency:copy-dependencies", f"-DoutputDirectory={draft}"]
                run(program("mvn"), "-q", "-B", "-f", POM, litert, *copy)
                for archive in draft.glob("*.aar"):
                    archive.with_suffix(".jar").write_bytes(ZipFile(archive).read("classes.jar"))
    return folder


def class_path(classes, *left_out):
    """`classes` and the libraries, but for those whose names start with any of `left_out`."""
    unused = ("kotlin-compiler", "kotlin-daemon", *left_out)
    jars = (jar for jar in sorted(libraries().glob("*.jar")) if not jar.name.startswith(unused))
    return os.pathsep.join(map(str, [classes, *jars]))


def compile_all(classes, *folders, runtime="litert"):
    """Compile as Gradle does: Kotlin, reading the Java sources, and then Java."""
    kotlin, java = (
        [file for folder in folders for file in folder.rglob(pattern)]
        for pattern in ("*.kt", "*.java")
    )
    classes.mkdir()
    path = class_path(classes, "tensorflow" if runtime == "litert" else "litert")
    common = ["-Werror", "-cp", path, "-d", classes]
    if kotlin:
        kotlinc = ["-cp", libraries() / "*", "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler"]
        kotlinc += ["-no-stdlib", "-jvm-target", "1.8"]
        run(program("java"), *QUICK_START, *kotlinc, *common, *kotlin, *java)
    javac = [program("javac"), *(f"-J{flag}" for flag in QUICK_START), "-proc:none"]
    run(*javac, "--release", "8", "-Xlint:-options,-classfile", *common, *java)
    return path


def robolectric(path, test, temporary):
    """The command that runs a JUnit test class on Android's own classes, with no download."""
    opened = ["java.lang", "java.io", "java.util", "java.net", "java.nio", "jdk.internal.access"]
    return [
        program("java"),
        *QUICK_START,
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in opened),
        "--enable-native-access=ALL-UNNAMED",
        "-Drobolectric.offline=true",
        f"-Drobolectric.dependency.dir={libraries()}",
        f"-Djava.io.tmpdir={temporary}",
        *("-cp", path, "org.junit.runner.JUnitCore", test),
    ]
