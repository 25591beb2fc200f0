"""A device is not failed for a legal choice of the invocations that run a subgroup operation together."""

import numpy as np
import pytest

from checks.cases import A_GPU, checked, dispatch
from tracetool.trace.data import InMemory

KEYS = np.uint32([0, 0, 0, 1, 1, 2, 2, 2])
BY_KEY = np.bincount(KEYS)[KEYS]
COUNT = "b[L] = subgroupAdd(1u);"
LEAVING = f"for (uint k = 0;; k++) if (k == a[L]) {{ {COUNT} break; }}"
MAXIMAL = "#extension GL_EXT_maximal_reconvergence : require\n#define main() main() [[maximally_reconverges]]\n"


@pytest.mark.parametrize(
    ("body", "prelude", "usual", "other", "is_legal"),
    [
        (LEAVING, "", BY_KEY, [8] * 8, True),
        (LEAVING, MAXIMAL, BY_KEY, [8] * 8, False),
        (f"switch (a[L]) {{ case 0: case 1: {COUNT} }}", MAXIMAL, [5] * 5 + [0] * 3, BY_KEY * (KEYS < 2), True),
        (f"switch (0) {{ default: if (a[L] < 2) {COUNT} }}", "", [5] * 5 + [0] * 3, [8] * 5 + [0] * 3, False),
        (f"for (uint k = 0; k < 3; k++) if (k == a[L]) {COUNT}", "", BY_KEY, [8] * 8, False),
        (f"for (uint k = 0;; k++) if (k == a[7]) {{ {COUNT} break; }}", "", [8] * 8, BY_KEY, False),
    ],
)
def test_another_set_of_active_invocations(body, prelude, usual, other, is_legal):
    work = dispatch(body, KEYS, KEYS * 0, types=("uint", "uint"), prelude=prelude)
    first, second = (checked(work.with_recording({1: InMemory(np.uint32(each))}, A_GPU)) for each in (usual, other))
    assert (first.verdict, first.blame) == ("identical", "none")
    assert (second.verdict, second.blame) == (("inconclusive", "undetermined") if is_legal else ("mismatch", "driver"))
