"""The element types that buffers and matrices hold. A new type is one row of `ELEMENT_TYPES`."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from tracetool.lazy_dataclass import dataclass


@dataclass(frozen=True)
class ElementType:
    name: str
    kind: Literal["float", "signed", "unsigned"]
    bits: int
    numpy_name: str

    @property
    def size(self) -> int:
        return self.bits // 8

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type as numbers."""
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # Only here and in `finfo`: it takes longer to load than all else together.

        scalar: type[np.generic] = getattr(ml_dtypes, self.numpy_name)
        return np.dtype(scalar)

    @property
    def finfo(self) -> Any:
        if hasattr(np, self.numpy_name):
            return np.finfo(self.dtype)
        import ml_dtypes

        return ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]

    @cached_property
    def raw_dtype(self) -> np.dtype[Any]:
        """The type as bits."""
        return np.dtype(f"u{self.size}")

    @property
    def file_dtype(self) -> np.dtype[Any]:
        """The type in a .npy file, which has no names for bf16 and fp8."""
        return self.dtype if hasattr(np, self.numpy_name) else self.raw_dtype

    @property
    def glsl_name(self) -> str:
        return f"float{self.name}_t" if self.name[0] == "e" else f"{self.numpy_name}_t"

    @property
    def digits(self) -> int:
        """How many decimal digits tell a float type's values apart. 0 for an integer."""
        return {8: 6, 16: 5, 32: 9, 64: 17}[self.bits] if self.kind == "float" else 0

    def spell(self, number: float | str) -> str:
        return f"{number:.{self.digits}g}" if isinstance(number, float) else str(number)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles without the cached dtype, which would make a device's process load ml_dtypes."""
        return ElementType, (self.name, self.kind, self.bits, self.numpy_name)

    def __str__(self) -> str:
        return self.name


ELEMENT_TYPES = {
    row.name: row
    for row in (
        ElementType("f16", "float", 16, "float16"),
        ElementType("bf16", "float", 16, "bfloat16"),
        ElementType("f32", "float", 32, "float32"),
        ElementType("f64", "float", 64, "float64"),
        ElementType("e4m3", "float", 8, "float8_e4m3fn"),
        ElementType("e5m2", "float", 8, "float8_e5m2"),
        ElementType("s8", "signed", 8, "int8"),
        ElementType("u8", "unsigned", 8, "uint8"),
        ElementType("s16", "signed", 16, "int16"),
        ElementType("u16", "unsigned", 16, "uint16"),
        ElementType("s32", "signed", 32, "int32"),
        ElementType("u32", "unsigned", 32, "uint32"),
        ElementType("s64", "signed", 64, "int64"),
        ElementType("u64", "unsigned", 64, "uint64"),
    )
}
BY_NUMPY_NAME = {row.numpy_name: row for row in ELEMENT_TYPES.values()}
