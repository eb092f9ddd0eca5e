"""What `bench` takes beyond its timed runs, on the tests' adb rig.

    python -m benchmarks.bench_overhead OUT

Use a small model. The rig runs it under QEMU, where a large one's loading and warm-up would dwarf
everything else.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.devices.rig import Rig


def main(out: str) -> None:
    with tempfile.TemporaryDirectory(prefix="rig-") as folder:
        rig = Rig(Path(folder))
        try:
            rig.plug()
            for attempt in range(1, 5):
                print(f"bench {attempt}: {_bench(rig, out)}")
        finally:
            rig.close()


def _bench(rig: Rig, out: str) -> str:
    command = [sys.executable, "-m", "mobileflower", "bench", out, "--json"]
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=os.environ | {"PATH": str(rig.adb.parent)})
    seconds = time.perf_counter() - start
    timings = [row["timing"] for row in json.loads(printed)["measurements"]]
    timed = sum(timing["runs"] * timing["mean_ms"] for timing in timings) / 1000
    return (
        f"{len(timings)} timings, {len(rig.pushes())} pushes, {seconds - timed:.2f} s of overhead"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
