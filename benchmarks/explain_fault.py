"""Explains a whole dispatch behind a compiler that gets one instruction wrong: `explain_fault.py TRACE DISPATCH`.

The results of all its multiply-adds are made half as much again. It fails unless one of them is named.
"""

import sys
from functools import reduce
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from faulty_compiler import FaultyCompiler, miscompiled
from tracetool import explain, open_device, open_trace

PRODUCT = "OpCooperativeMatrixMulAddKHR"


def main(path, index):
    with open_device(None) as device:
        trace = open_trace(path)
        ids = [each.id for each in trace.dispatches[index].kernel.shader.module.instructions if each.op == PRODUCT]

        def fault(kernel):
            return reduce(lambda kernel, id: miscompiled(kernel, id, "result") or kernel, ids, kernel)

        found = explain(trace, FaultyCompiler(device, fault), dispatch=index)
    assert found.departure and PRODUCT in found.departure.instruction.text, found
    print(f"{found.departure.instruction.text}, after {found.runs} runs")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
