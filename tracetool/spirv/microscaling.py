"""The types of SPV_EXT_ocp_microscaling_types.

Vulkan allows no arithmetic in them and no conversion to them. So each is held as its bits in a u8, which a conversion
looks up in a table.
"""

import math
from functools import cached_property

from tracetool.lazy_dataclass import dataclass
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction


@dataclass(frozen=True)
class Encoding:
    name: str
    bits: int
    fraction_bits: int = 0
    """Of those that have a sign, an exponent and a fraction. They have neither infinity nor NaN."""

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        """The value of each bit pattern."""
        return tuple(map(self._number, range(1 << self.bits)))

    @property
    def undefined(self) -> int | None:
        """The bit pattern that Vulkan gives no meaning."""
        return 0x80 if self.name == "mxint8" else None

    @property
    def least_normal(self) -> float:
        """0 for the types that have no denormals."""
        return self.numbers[1 << self.fraction_bits] if self.fraction_bits else 0.0

    def _number(self, bits: int) -> float:
        if self.name == "e8m0":
            return math.nan if bits == 0xFF else 2.0 ** (bits - 127)
        sign, magnitude = divmod(bits, 1 << self.bits - 1)
        if self.name == "mxint8":
            return (bits - 256 * sign) / 64
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        bias = (1 << self.bits - self.fraction_bits - 2) - 1
        size = ((exponent > 0) + fraction / (1 << self.fraction_bits)) * 2.0 ** (max(exponent, 1) - bias)
        return -size if sign else size


_ENCODINGS = {
    "Float4E2M1EXT": Encoding("e2m1", 4, 1),
    "Float6E2M3EXT": Encoding("e2m3", 6, 3),
    "Float6E3M2EXT": Encoding("e3m2", 6, 2),
    "Float8UnsignedE8M0EXT": Encoding("e8m0", 8),
    "MXInt8EXT": Encoding("mxint8", 8),
}


def encoding_of(definition: Instruction) -> Encoding | None:
    """None unless the instruction declares a microscaling type."""
    if definition.op != "OpTypeFloat" or definition.floating_point_encoding is None:
        return None
    found = _ENCODINGS.get(grammar.name_of("FPEncoding", definition.floating_point_encoding))
    return found if found and found.bits == definition.width else None
