"""Times whole bisections with the drivers in the cache. The target is 5 s each on two cores."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent
TARGET_SECONDS = 5
RUNS = 5
CASES = [
    ("traces/scale", "lavapipe@25.3.4..26.0.3"),
    ("traces/scale", "lavapipe@25.0.2..26.0.3"),
    ("traces/tile", "lavapipe@25.3.4..26.2.3"),
    ("traces/tile", "lavapipe@25.0.2..26.2.3"),
]


def bisect(trace: str, versions: str) -> tuple[float, dict]:
    command = [sys.executable, "-m", "tracetool", "bisect", "--json", trace, versions]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, json.loads(done.stdout)


def main() -> int:
    slowest = 0.0
    for trace, versions in CASES:
        _, answer = bisect(trace, versions)  # Fetches what is missing.
        seconds = median(bisect(trace, versions)[0] for _ in range(RUNS))
        slowest = max(slowest, seconds)
        found = f"{answer['change']} at {answer['first_after']} in {len(answer['steps'])} steps"
        print(f"{seconds:5.2f} s  {trace} {versions}: {found}")
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
