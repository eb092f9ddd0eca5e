"""mobileflower beside the stock int8 exporters, on the same checkpoints and photos.

    python benchmarks/exporters.py FOLDER RESULTS [--network NAME...] [--exporter NAME...]

FOLDER comes from checkpoints.py. Each export is a process of its own, timed whole. RESULTS keeps
the files and figures, so the steps can run apart: `--step export` wants an idle machine, and
`--step score` doesn't. The peers are installed on first use, in environments of their own.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from mobileflower.exporting.fallback.onnx2tf import REQUIREMENT as ONNX2TF

PEERS = Path(__file__).parent / "peers"
# Each exporter's suffix, and the peer that it is compared with.
EXPORTERS = {
    "litert-torch": (".tflite", None),
    "onnx2tf": (".tflite", None),
    "mobileflower-tflite": (".tflite", "litert-torch"),
    "executorch": (".pte", None),
    "mobileflower-executorch": (".pte", "executorch"),
}
# These have the keys and shapes of another network, so `export` asks for --arch.
AMBIGUOUS = {"efficientnet_lite0"}
# Neither peer installs on a later Python.
ENVIRONMENTS = {
    "litert-torch": ("3.13", "litert-torch==0.10.0", "ai-edge-quantizer==0.10.0", "timm", "pillow"),
    "onnx2tf": ("3.13", ONNX2TF),
}


def arch_of(network: str) -> str:
    return f"{'torchvision' if network.startswith('shufflenet') else 'timm'}:{network}"


def environment(peer: str, given: Path | None, results: Path) -> Path:
    """The `bin` folder of the peer's environment."""
    home = given or results / "environments" / peer
    if not home.exists():
        python, *requirements = ENVIRONMENTS[peer]
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", python, home], check=True)
        subprocess.run([*uv, "pip", "install", "--python", home, *requirements], check=True)
    return home.absolute() / "bin"


def command(exporter: str, network: str, file: Path, options: argparse.Namespace) -> list:
    checkpoint = options.folder / f"{network}.safetensors"
    labels, calibration = options.folder / "labels.txt", options.folder / "calibration"
    if exporter.startswith("mobileflower"):
        ours = [sys.executable, "-m", "mobileflower", "export", checkpoint, "--labels", labels]
        ours += ["--arch", arch_of(network)] if network in AMBIGUOUS else []
        target = exporter.partition("-")[2]
        return [*ours, "--calibration", calibration, "--target", target, "-o", file.parent]
    python, extra = sys.executable, []
    if exporter == "litert-torch":
        python = environment(exporter, options.litert_torch, options.results) / "python"
    elif exporter == "onnx2tf":
        extra = [environment(exporter, options.onnx2tf, options.results) / "onnx2tf"]
    classes = str(len(labels.read_text("utf-8").splitlines()))
    script = PEERS / f"with_{exporter.replace('-', '_')}.py"
    file.parent.mkdir(exist_ok=True)
    return [python, script, arch_of(network), checkpoint, classes, calibration, file, *extra]


def timed(arguments: list, log: Path) -> dict:
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        return {"failed": True}
    return {"seconds": time.perf_counter() - start, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def table(rows: dict[tuple[str, str], dict]) -> str:
    columns = {
        "top1": ("Top-1", "{:.1f}"),
        "changed": ("Changed", "{:.2f}%"),
        "instructions": ("ARM instructions", "{:.1f}M"),
        "seconds": ("Time", "{:.1f} s"),
        "peak_gb": ("Memory", "{:.1f} GB"),
        "partitions": ("Partitions", "{}"),
    }
    lines = [["Network (float top-1)", "Exporter", *(title for title, _ in columns.values())]]
    lines.append(["---"] * len(lines[0]))
    titled = set()
    for (network, exporter), row in rows.items():
        peer = rows.get((network, EXPORTERS[exporter][1]), {})
        title = f"{network} ({row['float_top1']:.1f})" if "float_top1" in row else network
        cells = ["" if network in titled else title, exporter]
        titled.add(network)
        for key, (_, form) in columns.items():
            cell = form.format(row[key]) if key in row else "failed" if "failed" in row else ""
            if key in ("changed", "instructions", "seconds") and key in row and peer.get(key):
                cell += f" (**{row[key] / peer[key]:.2f}×**)"
            cells.append(cell)
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--network", nargs="+", help="by default, every checkpoint in FOLDER")
    parser.add_argument("--exporter", nargs="+", choices=EXPORTERS, default=list(EXPORTERS))
    parser.add_argument("--step", choices=["export", "score", "table"], help="by default, all")
    parser.add_argument("--litert-torch", type=Path, help="an environment that has it")
    parser.add_argument("--onnx2tf", type=Path, help="an environment that has it")
    parser.add_argument("--counter", help="a program that prints a file's ARM instructions")
    return parser.parse_args()


def main() -> None:
    options = parse()
    options.results.mkdir(parents=True, exist_ok=True)
    networks = options.network or sorted(p.stem for p in options.folder.glob("*.safetensors"))
    homes = {(n, e): options.results / f"{n}.{e}" for n in networks for e in options.exporter}
    files = {key: home / f"model{EXPORTERS[key[1]][0]}" for key, home in homes.items()}
    # Every export before any scoring, because a child starts with its parent's peak memory.
    if options.step in (None, "export"):
        for (network, exporter), home in homes.items():
            arguments = command(exporter, network, files[network, exporter], options)
            Path(f"{home}.json").write_text(json.dumps(timed(arguments, Path(f"{home}.log"))))
    rows = {}
    for key, home in homes.items():
        if not (record := Path(f"{home}.json")).exists():
            continue
        row = rows[key] = json.loads(record.read_text())
        if options.step in (None, "score") and not row.keys() & {"failed", "changed"}:
            from exporter_scores import score

            row |= score(
                files[key], arch_of(key[0]), options.folder, options.results, options.counter
            )
            record.write_text(json.dumps(row))
    print(table(rows))


if __name__ == "__main__":
    main()
