"""The arithmetic models: one row for each kind of hardware."""

from dataclasses import replace

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.arithmetic.adders import Adder, Aligned, Formats, OnesComplement, Sequential
from tracetool.reference.intervals import HALF, Format

IN_SINGLE = Sequential(None, "f32")
"""What tracetool's lowering does."""


@dataclass(frozen=True)
class Model:
    name: str
    half: Adder
    """For f16 inputs."""
    bfloat: Adder | None = None
    float8: Adder | None = None
    """None: the hardware lacks that type."""
    measured: tuple[str, ...] = ()
    """The input types with which it has given a real device's every bit. The rest is as published."""
    lanes: int = 32

    @property
    def adders(self) -> list[Adder]:
        return [each for each in (self.half, self.bfloat, self.float8) if each]

    def own_adder(self, inputs: Format) -> Adder | None:
        return {1: self.float8, 2: self.half if inputs is HALF else self.bfloat}.get(inputs.dtype.itemsize)

    def adder(self, formats: Formats) -> Adder:
        """Types that the hardware lacks are multiplied as a lowered kernel would."""
        own = self.own_adder(formats.a) if formats.a.dtype.itemsize == formats.b.dtype.itemsize else None
        return own or (IN_SINGLE if formats.result.dtype.itemsize < 8 else Sequential(None))


MODELS = {
    row.name: row
    for row in (
        Model("hopper", Aligned(16, 25), Aligned(16, 25), Aligned(32, 13, 13), measured=("f16", "bf16")),
        Model("turing", Aligned(8, 24)),
        Model("ampere", Aligned(8, 24), Aligned(8, 24)),
        Model("ada", Aligned(8, 24), Aligned(8, 24), Aligned(16, 13, 13)),
        Model("blackwell", Aligned(16, 25), Aligned(16, 25), Aligned(32, 25)),
        Model("rdna3", OnesComplement(), OnesComplement()),
        Model("lavapipe", Sequential(8, flushes=True), measured=("f16",), lanes=8),
        Model("anv", Sequential(16, "f16", fused=True, order="even-odd")),
        Model("lowered", IN_SINGLE),
    )
}

HALF_SUM_MODELS = (
    MODELS["anv"],
    *(replace(MODELS["anv"], half=Sequential(16, "f16", order=order)) for order in ("even-odd", "ascending")),
)
"""ANV's source does not tell whether the GPU rounds each product, so there are several readings."""

PLAIN_LOOPS = tuple(
    Model(name, loop, loop, loop)
    for name, loop in (("fused loop", Sequential(1, fused=True)), ("plain loop", Sequential(1)))
)
"""What a driver without matrix hardware is likeliest to do."""
