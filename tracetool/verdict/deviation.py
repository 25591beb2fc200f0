"""How far a buffer's floats are from the wanted ones as a whole. A bound holds for each element alone."""

import numpy as np

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Array, format_of
from tracetool.verdict.allowed import SLIGHT, typical_magnitude

NOTABLE = 1 / 150
"""A fault of 1% in every element lies above this root mean square, with room for the device's own bias."""


def usual_limits(epsilon: float) -> tuple[float, float]:
    """The largest root mean square and common factor that raise no doubt, in a type with this epsilon."""
    return max(NOTABLE, epsilon), max(SLIGHT, 0.75 * epsilon)


@dataclass(frozen=True, eq=False)
class Deviation:
    """Elements count by their error relative to their own magnitude, or to the typical one where that is larger."""

    errors: Array
    wanted: Array
    """Both in units of that magnitude, and only where both results are finite."""
    typical: float
    epsilon: float

    @staticmethod
    def of(actual: Array, wanted: Array, type: ElementType, where: Array | bool = True) -> "Deviation":
        format, counted = format_of(type.dtype), np.isfinite(actual) & np.isfinite(wanted) & where
        actual, wanted = actual[counted], wanted[counted]
        with np.errstate(over="ignore"):
            # A flushed denormal is no more than a slight error.
            typical = max(typical_magnitude(wanted) if wanted.size else 0.0, format.tiny / SLIGHT)
            size = np.maximum(np.abs(wanted), typical)
            return Deviation(np.clip((actual - wanted) / size, -1e9, 1e9), wanted / size, typical, format.epsilon)

    @property
    def size(self) -> float:
        """The root mean square, which is 0.01 if every element is 1% off."""
        return float(np.sqrt(self._share(self.errors, self.errors)))

    @property
    def bias(self) -> float:
        """The part of it that is a common factor: 0.01 if every element is 1% too large."""
        return self._share(self.errors, self.wanted)

    @property
    def noise(self) -> Array:
        """The errors without that part."""
        return self.errors - self.bias * self.wanted

    @property
    def is_biased(self) -> bool:
        return abs(self.bias) > usual_limits(self.epsilon)[1]

    @property
    def is_notable(self) -> bool:
        return self.is_biased or self.size > usual_limits(self.epsilon)[0]

    def _share(self, first: Array, second: Array) -> float:
        return float(np.sum(first * second) / max(np.sum(self.wanted**2), SLIGHT))

    def __str__(self) -> str:
        if abs(self.bias) > self.size / 2:
            return f"{abs(self.bias):.1%} too {'large' if self.bias > 0 else 'small'} on average"
        return f"{self.size:.1%} off on average"
