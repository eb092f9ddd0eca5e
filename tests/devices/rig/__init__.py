"""Test phones: the real adb and adbd, Android's shell and toybox, and ARM programs under QEMU.

Everything here runs through confine.py, in network, mount and user namespaces of its own. Only
Android's property commands and Google's and Meta's timing programs are stand-ins. It needs
`.ci/install-phone`, and Linux 6.7 or newer for a private binfmt_misc.
"""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_path

HERE = Path(__file__).parent
STAND_INS = HERE / "stand_ins"
TOOLS = user_cache_path("mobileflower-tests") / "adb/usr/lib"
PROGRAMS = TOOLS / "android-sdk/platform-tools"
LIBRARIES = (
    TOOLS / sysconfig.get_config_var("MULTIARCH") / "android" if os.name == "posix" else None
)
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CORES = 2
PROPERTIES = {
    "ro.product.manufacturer": "Rig",
    "ro.product.model": "One",
    "ro.product.cpu.abi": "arm64-v8a",
    "ro.build.version.release": "15",
    "ro.soc.manufacturer": "QTI",
    "ro.soc.model": "SM8650",
}
# Any aarch64 ELF file: its magic number, then 16 bytes on, its machine.
ARM_PROGRAMS = r":arm:M::\x7fELF" + r"\x00" * 14 + r"\xb7:" + r"\xff" * 4 + r"\x00" * 14 + r"\xff:"


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the rig timed out"
        time.sleep(0.05)
    return result


class Rig:
    def __init__(self, folder):
        assert PROGRAMS.is_dir(), "Run .ci/install-phone first."
        self.folder, self.phones, self._ports = folder, [], itertools.count(6000)
        self.private, self.sdk, self.calls = folder / "private", folder / "sdk", folder / "calls"
        self.private.mkdir()
        self._environment = {"PATH": SYSTEM_PATH, "HOME": folder, "TMPDIR": folder}
        self._holder = self._hold_namespaces()
        self._write_adb()
        self._server = self.start(
            *("bwrap", "--dev-bind", "/", "/", "--die-with-parent"),
            *("--setenv", "LD_LIBRARY_PATH", LIBRARIES, PROGRAMS / "adb", "nodaemon", "server"),
        )
        self.wait_for_port(5037)

    def _hold_namespaces(self):
        setup = f"""ip link set lo up && mount -t tmpfs private "$1" && mkdir "$1/binfmt" &&
            mount -t binfmt_misc private "$1/binfmt" &&
            printf %s '{ARM_PROGRAMS}/usr/bin/qemu-aarch64:' >"$1/binfmt/register" &&
            echo ready && exec cat"""
        holder = subprocess.Popen(
            ["unshare", "-n", "-m", "-U", "-r", "sh", "-c", setup, "rig", self.private],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
        )
        assert holder.stdout.readline() == b"ready\n", "Couldn't make the rig's namespaces."
        return holder

    def inside(self, *command, mounts=True):
        enter = ["nsenter", "-t", self._holder.pid, "-U", "-n", "--preserve-credentials"]
        outside = Path("/proc/self/ns/net").readlink()
        confine = [sys.executable, "-IS", HERE / "confine.py", outside]
        return list(map(str, [*enter, *["-m"] * mounts, *confine, *command]))

    def _write_adb(self):
        """The client goes inside too, because it starts a server when it finds none."""
        settings = [f"{key}={value}" for key, value in self._environment.items()]
        client = self.inside("env", f"LD_LIBRARY_PATH={LIBRARIES}", PROGRAMS / "adb", mounts=False)
        self.adb = self.sdk / "platform-tools/adb"
        self.adb.parent.mkdir(parents=True)
        self.adb.write_text(
            f'#!/bin/sh\necho "$*" >>{shlex.quote(str(self.calls))}\n'
            f'exec {shlex.join(["/usr/bin/env", "-i", *settings, *client])} "$@"\n'
        )
        self.adb.chmod(0o755)

    def start(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(self.inside(*command), env=self._environment, **quiet)

    def ask(self, *arguments):
        return subprocess.run([self.adb, *arguments], capture_output=True, text=True).stdout

    def wait_for_port(self, port):
        tables = [Path(f"/proc/{self._holder.pid}/net/{name}") for name in ("tcp", "tcp6")]

        def listening():
            rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()]
            return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

        wait_for(listening)

    def pushes(self):
        """What adb was asked to push since the last time that this was called."""
        calls = self.calls.read_text().splitlines()
        self.calls.write_text("")
        return [call for call in calls if " push " in call]

    def plug(self, **options):
        self.phones.append(Phone(self, next(self._ports), **options))
        return self.phones[-1]

    def unplug_all(self):
        self.ask("disconnect")
        while self.phones:
            self.phones.pop().unplug()

    def close(self):
        self.unplug_all()
        self.ask("kill-server")
        self._server.kill()
        self._server.wait()
        self._holder.communicate()


class Phone:
    """Unless `new`, it holds what earlier tests pushed, which saves time."""

    def __init__(
        self, rig, port, properties=(), new=False, storage_bytes=None, odd_serial=None, locked=False
    ):
        self.state, self.serial = rig.folder / f"phone-{port}", f"127.0.0.1:{port}"
        self.storage = (self.state if new else rig.folder) / "storage"
        self._write_state(PROPERTIES | dict(properties))
        locked_phone = [sys.executable, "-IS", HERE / "locked_phone.py", port]
        self._processes = [
            rig.start(*(locked_phone if locked else self._adbd(port, storage_bytes)))
        ]
        rig.wait_for_port(port)
        if odd_serial:
            self._relay(rig, rig.private / odd_serial, port)
        if locked:
            self._processes.append(subprocess.Popen([rig.adb, "connect", self.serial]))
            wait_for(lambda: f"{self.serial}\tunauthorized" in rig.ask("devices"))
        else:
            wait_for(lambda: "connected to" in rig.ask("connect", self.serial))

    def _write_state(self, properties):
        cpu = self.state / "cpu"
        (cpu / "cpufreq/policy0").mkdir(parents=True)
        self.storage.mkdir(exist_ok=True)
        (self.state / "bin").mkdir()
        for command in ("cat", "chmod", "df", "grep", "mkdir", "rm", "stat"):
            (self.state / "bin" / command).symlink_to(shutil.which("toybox", path=SYSTEM_PATH))
        core = "Features\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
        core += "CPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n"
        files = {
            "getprop": "".join(f"[{key}]: [{value}]\n" for key, value in properties.items()),
            "dumpsys-battery": "Current Battery Service state:\n  level: 80\n  temperature: 312\n",
            "dumpsys-thermalservice": "IsStatusOverride: false\nThermal Status: 0\n",
            "accelerator": "whole",
            "cpuinfo": "".join(f"processor\t: {n}\n{core}" for n in range(CORES)),
            "cpu/cpufreq/policy0/scaling_max_freq": "2800000\n",
            "cpu/kernel_max": f"{CORES - 1}\n",
        } | {f"cpu/{name}": f"0-{CORES - 1}\n" for name in ("online", "possible", "present")}
        for name, text in files.items():
            (self.state / name).write_text(text)

    def _adbd(self, port, storage_bytes):
        storage = (
            ("--size", storage_bytes, "--tmpfs") if storage_bytes else ("--bind", self.storage)
        )
        system = [
            word for p in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", p, p)
        ]
        return [
            *("bwrap", "--unshare-pid", "--die-with-parent", *system, "--ro-bind", TOOLS, "/adb"),
            *("--ro-bind", "/bin/mksh", Path("/bin", Path("/bin/sh").readlink())),
            *("--proc", "/proc", "--dev", "/dev", "--bind", self.state, "/phone"),
            *("--ro-bind", self.state / "cpuinfo", "/proc/cpuinfo"),
            *("--ro-bind", self.state / "cpu", "/sys/devices/system/cpu"),
            *("--ro-bind", STAND_INS, "/system/bin", *storage, "/data/local/tmp"),
            *(
                "--setenv",
                "PATH",
                f"/system/bin:/phone/bin:{SYSTEM_PATH}",
                "--setenv",
                "ADBD_PORT",
                port,
            ),
            *("--setenv", "LD_LIBRARY_PATH", "/adb" / LIBRARIES.relative_to(TOOLS)),
            *("--setenv", "QEMU_CPU", "cortex-a76", "/adb" / PROGRAMS.relative_to(TOOLS) / "adbd"),
        ]

    def _relay(self, rig, path, port):
        """A socket's path becomes the serial. Its folder exists only inside the rig."""
        # socat would read the punctuation in an odd name, so it listens on a plain one.
        plain = path.with_name(f"relay-{port}")
        script = 'ln -s "$1" "$2" && exec socat "UNIX-LISTEN:$1" "TCP:127.0.0.1:$3"'
        self._processes.append(rig.start("sh", "-c", script, "relay", plain, path, port))
        self.serial = f"localfilesystem:{path}"

    def programs(self, word):
        """The processes on this phone that have `word` among their arguments."""
        found = []
        for process in psutil.Process(self._processes[0].pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (word in process.cmdline())
        return found

    def unplug(self):
        for process in self._processes:
            process.kill()
            process.wait()
