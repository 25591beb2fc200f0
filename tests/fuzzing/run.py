"""Fuzz one of our parsers with atheris: `run.py TARGET [-max_total_time=60 and other options of libFuzzer]`.

An input that fails is left in build/fuzzing/. Once it is fixed, it goes into finds/TARGET-NAME, where a test runs it.
"""

import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests"))

with atheris.instrument_imports(include=["tracetool"]):
    from fuzzing.mutation import mutated_module
    from fuzzing.targets import TARGETS

name, *options = sys.argv[1:]
target, seeds = TARGETS[name]
corpus = ROOT / "build/fuzzing" / name
corpus.mkdir(parents=True, exist_ok=True)
scratch = Path(tempfile.mkdtemp(dir=corpus.parent))
for index, seed in enumerate(seeds(scratch)):
    (corpus / f"seed{index}").write_bytes(seed)
arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", "-timeout=20", *options]


def mutate(data, most, seed):
    """Changed bytes seldom leave a module that gets past its decoder."""
    changed = mutated_module(data, seed) if name in ("spirv", "shader") and seed % 8 else None
    return changed[:most] if changed else atheris.Mutate(data, most)


atheris.Setup(arguments, lambda data: target(data, scratch), custom_mutator=mutate)
atheris.Fuzz()
