"""Helpers that tests of several parts share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tracetool.elements import ELEMENT_TYPES
from tracetool.trace.build import build_dispatch, glsl_shader, specialize
from tracetool.trace.model import Kernel

ROOT = Path(__file__).parent.parent


def tracetool(*arguments, env=None, cwd=None, timeout=300):
    """Run the command line as users do. A traceback fails the test."""
    command = [sys.executable, "-m", "tracetool", *map(str, arguments)]
    environment = {**os.environ, "TRACETOOL_DEBUG": "1", **(env or {})}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, cwd=cwd, timeout=timeout)
    assert "Traceback" not in done.stderr and "tracetool: internal error" not in done.stderr, done.stderr
    return done


def tracetool_json(*arguments, **options):
    """The exit status and the JSON document of a command."""
    done = tracetool(arguments[0], "--json", *arguments[1:], **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def glsl_kernel(source, constants=None, defines=None, **state):
    shader = glsl_shader(source, defines)
    return Kernel(shader, specialization=specialize(shader, constants or {}), **state)


def gemm(m=16, n=24, k=32, *, inputs="f16", output="f32", tile=(8, 8, 8), lanes=8, seed=0):
    """A dispatch of shaders/gemm.comp whose recording is NumPy's product.

    The inputs are small whole numbers, so every correct device gives the same bits.
    """
    rng = np.random.default_rng(seed)
    lowest = 0 if inputs == "u8" else -3
    a, b = rng.integers(lowest, 4, (m, k)), rng.integers(lowest, 4, (k, n))
    d = (a @ b).astype(ELEMENT_TYPES[output].dtype)
    source = (ROOT / "shaders/gemm.comp").read_text()
    defines = {"IN": ELEMENT_TYPES[inputs].glsl_name, "OUT": ELEMENT_TYPES[output].glsl_name}
    kernel = glsl_kernel(source, dict(enumerate([lanes, *tile])), defines, subgroup_size=lanes)
    arrays = [a.astype(ELEMENT_TYPES[inputs].dtype), b.astype(ELEMENT_TYPES[inputs].dtype), np.zeros_like(d)]
    sizes = np.array([m, n, k], np.uint32).tobytes()
    return build_dispatch(kernel, (n // tile[1], m // tile[0], 1), arrays, {2: d}, push_constants=sizes, name="gemm")
