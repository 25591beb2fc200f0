"""`tracetool check` on the small llama.cpp capture, in whole processes: `check_speed.py [TRACE]`."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import TRACETOOL, timed

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from apps.real import capture_application

TARGET_SECONDS, TARGET_BYTES = 60, 2 << 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="?", help="default: a new capture of llama.cpp on lavapipe, with --all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trace = options.trace or capture_application("llama", folder, all=True)
        for jobs in (1, 2):
            run = timed([*TRACETOOL, "check", "--jobs", jobs, trace])
            # The peak is that of the largest process, and with several jobs there is one more than those.
            memory = run.peak_bytes * (jobs + (jobs > 1))
            met = "met" if run.seconds < TARGET_SECONDS and memory < TARGET_BYTES else "MISSED"
            print(f"check --jobs {jobs}: {run.seconds:5.1f} s, at most {memory >> 20:5} MiB; 60 s and 2 GiB {met}")
        print(run.printed, end="")


if __name__ == "__main__":
    main()
