"""Seeds faults into single instructions of real kernels, and counts how many of them `explain` names.

    python benchmarks/explain_accuracy.py [--faults N] [--seed N] [--unrolled N] [--device D] [TRACE…]

Without traces it captures llama.cpp and ncnn. Each kernel runs its first workgroup on the real device, behind a
compiler that gets one instruction wrong. A fault counts if it makes the outputs a mismatch. A kernel that unrolls to
more than `--unrolled` instructions runs with its loops rolled, since lavapipe would take 20 s for each fault in it.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from apps.real import capture_application
from faulty_compiler import miscompiled, with_fault
from tracetool import RunOptions, Trace, explain, open_device, open_trace
from tracetool.errors import UnsupportedError
from tracetool.reference import Settings
from tracetool.spirv.unrolling import with_rolled_loops
from tracetool.workflows.explain.boxes import box_of
from tracetool.workflows.explain.probes import Probes
from tracetool.workflows.explain.tape import Tape

RUN = RunOptions(timeout=10)


def candidates(trace, device, most_unrolled):
    """For each shader that the device gets right: one workgroup, and the instructions that run in it."""
    for dispatch in {each.kernel.shader: each for each in reversed(trace.dispatches) if each.reflection}.values():
        alone = box_of(dispatch.with_recording({}, None), dispatch.base_group, (1, 1, 1))
        try:
            size = dispatch.kernel.subgroup_size or device.info.subgroup_size
            tape = Tape(alone, alone.base_group, Settings(size, bounds=False, timeout=1))
        except UnsupportedError:
            continue
        probes = Probes(tape, True, False)
        is_rolled = sum(map(probes.copies, tape.dependences.block_of)) > most_unrolled
        if is_rolled:
            alone = alone.with_module(with_rolled_loops(tape.module))
        is_used = explain(Trace((alone,)), device, run=RUN).exit_code == 0
        facts = {"matrices": alone.reflection.products, "rolled": is_rolled, "left out": not is_used}
        print(Path(trace.name).name, alone.kernel.shader.key[:8], ", ".join(filter(facts.get, facts)), flush=True)
        if is_used:
            yield alone, [each for each, times in sorted(tape.times.items()) if times]


def outcome(dispatch, positions, device, rng):
    """None if the fault does not apply, or does no harm."""
    position, how = rng.choice(positions), rng.choice(["opcode", "opcode", "result", "result", "index", "branch"])
    target = dispatch.kernel.shader.module.instructions[position]
    id = target.condition if how == "branch" and target.op == "OpBranchConditional" else target.id
    if not id or (how == "branch") != (target.op == "OpBranchConditional") or not miscompiled(dispatch.kernel, id, how):
        return None
    found = explain(Trace((dispatch,)), with_fault(device, id, how), run=RUN)
    if found.verdict != "mismatch":
        return None
    if found.departure:
        named = dispatch.kernel.shader.module.instructions[found.departure.instruction.position]
        is_right = named == target or (how == "branch" and named.op == target.op and named.condition == id)
        result, detail = ("named", "") if is_right else ("wrong", found.departure)
    elif found.range:
        is_inside = how == "branch" or position in [each.position for each in found.range.suspects]
        result, detail = "in the range" if is_inside else "wrong", found.range.reason
    else:
        result, detail = "not found", found.notes
    print(f"{result}: {how} of {target} in {dispatch.kernel.shader.key[:8]}, {found.runs} runs {detail}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unrolled", type=int, default=1200)
    parser.add_argument("--device", default="lavapipe")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, open_device(arguments.device, shader_cache=False) as device:
        names = () if arguments.traces else ("llama", "ncnn-gemm", "ncnn-convolution")
        paths = arguments.traces or [capture_application(name, folder, all=True) for name in names]
        kernels = [each for path in paths for each in candidates(open_trace(path), device, arguments.unrolled)]
        rng, counts, start = random.Random(arguments.seed), Counter(), time.monotonic()
        for kernel in itertools.islice(itertools.cycle(kernels), arguments.faults):
            counts[next(filter(None, (outcome(*kernel, device, rng) for _ in range(200))), "no harmful fault")] += 1
    print(f"{len(kernels)} kernels, {time.monotonic() - start:.0f} s: {dict(counts)}")


if __name__ == "__main__":
    main()
