"""`report` on a large output and on a long trace, and `minimize` on llama.cpp with a driver that crashes."""

import sys
import tempfile
from pathlib import Path

from timing import TRACETOOL, timed

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from apps.real import capture_application
from report.cases import with_wrong_tile
from support import gemm
from tracetool import Trace, write_trace


def show(name, run, *files):
    sizes = ", ".join(f"{file.name} {file.stat().st_size / 1000:,.1f} KB" for file in files)
    print(f"{name}: {run.seconds:.1f} s, {run.peak_bytes >> 20} MiB; {sizes}", flush=True)


def main(folder):
    many = [gemm()] * 9_999
    for name, dispatches in {
        "one wrong tile in 4096×4096": [with_wrong_tile(4096, (1000, 520), k=8)],
        "10,000 dispatches": [*many, with_wrong_tile()],
    }.items():
        write_trace(Trace(tuple(dispatches)), folder / "bug", force=True)
        run = timed([*TRACETOOL, "report", folder / "bug", "-o", folder / "report", "--force", "--device", "lavapipe"])
        show(name, run, folder / "report/report.html", folder / "report/trace.zip")
    capture = capture_application("llama", folder)
    run = timed([*TRACETOOL, "minimize", capture, "-o", folder / "small.zip", "--device", "lavapipe@26.0.3"])
    show("llama.cpp on lavapipe 26.0.3", run, folder / "small.zip")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
