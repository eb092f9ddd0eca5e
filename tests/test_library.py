"""mobileflower inside another program."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mobileflower
from mobileflower.silence import silenced

STORED = Path(__file__).parent / "stored"


def test_predicting_from_several_threads_leaves_the_hosts_output_alone(capfd):
    model, photos = STORED / "export-1/model.pte", STORED / "run-1/held_out"
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: mobileflower.predict(model, photos), range(8)))
    assert all(each == found[0] for each in found)
    os.write(2, b"native")
    print("python")
    assert capfd.readouterr() == ("python\n", "native")


def test_silences_that_overlap_give_the_streams_back(capfd):
    streams, entered, leave = (sys.stdout, sys.stderr), threading.Event(), threading.Event()

    def outlast():
        with silenced():
            entered.set()
            leave.wait()

    with ThreadPoolExecutor(1) as pool:
        with silenced():
            pool.submit(outlast)
            entered.wait()
        os.write(2, b"hidden")
        leave.set()
    os.write(2, b"shown")
    assert (sys.stdout, sys.stderr) == streams and capfd.readouterr().err == "shown"
