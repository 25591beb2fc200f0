import math

import numpy as np
import pytest

from tracetool.verdict.quantiles import median, quantile


@pytest.mark.parametrize("count", [1, 2, 3, 10, 11, 1000])
def test_quantiles_are_numpys(count):
    values = np.random.default_rng(count).standard_normal(count)
    assert median(values) == np.median(values)
    for share in (0, 0.1, 0.9, 1):
        assert quantile(values, share) == pytest.approx(np.quantile(values, share), rel=1e-14)


def test_infinities_count_and_a_nan_spreads():
    assert median(np.array([1, np.inf, np.inf, np.inf])) == math.inf
    assert median(np.array([1, 2, np.inf])) == 2
    assert math.isnan(median(np.array([1, 2, np.nan])))
