"""Run the speed benchmarks, or those named, one after another: `run.py [capture command ...]`."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent

names = sys.argv[1:] or sorted(path.stem.removesuffix("_speed") for path in FOLDER.glob("*_speed.py"))
failed = []
for name in names:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, FOLDER / f"{name}_speed.py"], cwd=FOLDER.parent).returncode:
        failed.append(name)
sys.exit(f"\nfailed, or missed its target: {', '.join(failed)}" if failed else 0)
