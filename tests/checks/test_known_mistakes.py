"""Expected values from NumPy that a valid shader misses: the evidence says how it differs from what was meant."""

from dataclasses import replace

import numpy as np
import pytest

from checks.cases import A_GPU, checked, dispatch, zeros

A = np.random.default_rng(0).integers(1, 9, (8, 24)).astype(np.float32)
SQUARE, SHORT = A[:, :8].copy(), np.vstack([A[:, :12], A[:1, :12]])
WORDS = np.arange(8, dtype=np.uint32) * 5
TILE = "MAT_C(float, 8) m; coopMatLoad(m, a, 0, {}, ROWS); coopMatStore(m, b, 0, 8, ROWS);"
ROW_SUM = "float s = 0; for (uint k = 0; k < {}; k++) s += a[L * {} + k]; b[L] = s;"


def meant(body, a, expected, **options):
    work = dispatch(
        body,
        a,
        np.zeros_like(expected),
        expected=expected,
        shared="layout(push_constant) uniform P { uint K, lda; };",
        **options,
    )
    return replace(work, push_constants=np.uint32([12, 24]).tobytes())


MISTAKES = {
    "`lda` in place of `K`": lambda: meant(TILE.format("K"), A, SQUARE),
    "rows lie 24 elements apart": lambda: meant(ROW_SUM.format(12, 12), A, A[:, :12].sum(axis=1)),
    "once it is column-major": lambda: meant(TILE.format(8), SQUARE, SQUARE.T.copy()),
    "reads binding 0 transposed": lambda: meant(ROW_SUM.format(8, 8), SQUARE, SQUARE.sum(axis=0)),
    "compares with <=, not <": lambda: meant(ROW_SUM.format("L", 8), SQUARE, np.tril(SQUARE).sum(axis=1)),
    "mask is 0xf, not 0x7": lambda: meant("b[L] = a[L] & 7;", WORDS, WORDS & 15, types=("uint", "uint")),
    "last load of a row needs a mask": lambda: meant(ROW_SUM.format(16, 24), A, A[:, :12].sum(axis=1)),
    "loads across the end of a row": lambda: meant(
        """MAT_C(float, 8) m, n; coopMatLoad(m, a, 0, 12, ROWS); coopMatLoad(n, a, 8, 12, ROWS);
        coopMatStore(m + n, b, 0, 8, ROWS);""",
        SHORT,
        SHORT[:8, :8] + np.pad(SHORT[:8, 8:], ((0, 0), (0, 4))),
    ),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_known_mistake(words):
    result = checked(MISTAKES[words]())
    assert (result.verdict, result.findings, result.blame) == ("mismatch", (), "shader")
    assert words in result.evidence


def test_the_same_values_from_a_device_are_its_fault():
    assert checked(replace(MISTAKES["once it is column-major"](), recorder=A_GPU)).blame == "driver"


def test_expected_values_that_no_known_mistake_explains(lavapipe):
    work = meant(ROW_SUM.format(8, 8), SQUARE, zeros(8) - 1)
    assert checked(work).blame == "undetermined"
    result = checked(work, lavapipe)
    assert result.blame == "shader" and "agrees with the reference" in result.evidence
