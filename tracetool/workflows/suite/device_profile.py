"""The shapes and types that cases are made for."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from math import lcm

from tracetool.devices.base import DeviceInfo, VectorProduct
from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflection_model import MatrixProduct, MatrixType
from tracetool.spirv.types import align

SMALL_FLOATS = tuple(ELEMENT_TYPES[name] for name in ("bf16", "e4m3", "e5m2"))
"""These can be moved, converted and multiplied as matrices, but have no other arithmetic."""

WORKGROUP_INVOCATIONS = 256
"""The workgroup size for matrices of workgroup scope. NVIDIA has this size among others, and RADV no other."""

_FEATURES = {16: "shaderBFloat16Type", 8: "shaderFloat8"}
"""The feature that a small float needs, by its bits."""

_WIDEST = 32
"""The widest matrix element that glslang compiles, in bits."""


@dataclass(frozen=True)
class DeviceProfile:
    lanes: int
    products: tuple[MatrixProduct, ...]
    """The multiply-adds of subgroup scope."""
    flexible: tuple[MatrixProduct, ...] = ()
    """The granularity of flexible dimensions, for each combination of types and scope."""
    vectors: tuple[VectorProduct, ...] = ()
    takes_any_shape: bool = False
    small_floats: tuple[ElementType, ...] = SMALL_FLOATS
    """Those that it has as scalars."""

    @cached_property
    def matrices(self) -> tuple[MatrixType, ...]:
        found = [matrix for product in self.products for matrix in matrices_of(product)]
        if self.takes_any_shape:
            found += [MatrixType(type, 16, 16, "accumulator", "subgroup") for type in ELEMENT_TYPES.values()]
        return tuple(matrix for matrix in dict.fromkeys(found) if matrix.type.bits <= _WIDEST)

    @cached_property
    def flexible_matrices(self) -> tuple[MatrixType, ...]:
        """Matrices of subgroup scope whose M and N are twice the granularity of flexible dimensions."""
        doubled = [replace(step, m=2 * step.m, n=2 * step.n) for step in self.flexible if step.scope == "subgroup"]
        return tuple(dict.fromkeys(matrix for product in doubled for matrix in matrices_of(product)))

    def types_like(self, matrix: MatrixType) -> list[ElementType]:
        """The types that the matrix can be converted to, with its own."""
        return [each.type for each in self.matrices if replace(each, type=matrix.type) == matrix]

    def workgroup_matrix(self, type: ElementType, rows: int, columns: int) -> MatrixType | None:
        """The smallest matrix of workgroup scope with at least this size, and an accumulator if possible."""
        matrices = [each for product in self.flexible if product.scope == "workgroup" for each in matrices_of(product)]
        for step in sorted(matrices, key=lambda each: each.use != "accumulator"):
            if step.type == type:
                return replace(step, rows=align(rows, step.rows), columns=align(columns, step.columns))
        return None


def matrices_of(product: MatrixProduct) -> list[MatrixType]:
    """A, B, C and the result."""
    m, n, k, scope = product.m, product.n, product.k, product.scope
    sums = [MatrixType(type, m, n, "accumulator", scope) for type in (product.c, product.result)]
    return [MatrixType(product.a, m, k, "A", scope), MatrixType(product.b, k, n, "B", scope), *sums]


def profile_of(info: DeviceInfo, lanes: int | None = None) -> DeviceProfile:
    if info.kind == "reference":
        return standard_profile(lanes or 32)
    products = tuple(each for each in info.products if each.scope == "subgroup" and compiles(each))
    flexible = _common_granularity(filter(compiles, info.flexible_products))
    features = info.properties.features if info.properties else _FEATURES.values()
    scalars = tuple(type for type in SMALL_FLOATS if _FEATURES[type.bits] in features)
    return DeviceProfile(lanes or info.subgroup_size, products, flexible, info.vector_products, small_floats=scalars)


def compiles(product: MatrixProduct) -> bool:
    return all(matrix.type.bits <= _WIDEST for matrix in matrices_of(product))


def standard_profile(lanes: int) -> DeviceProfile:
    """A profile with every type that the suite knows. The reference runs it, and other devices may lack parts."""
    products = tuple(map(product_of, _STANDARD_PRODUCTS))
    steps = [product_of(f"32 32 32 {kind}") for kind in ("f16 f16 f16", "f16 f16 f32", "e5m2 e5m2 f32", "s8 s8 s32")]
    flexible = (product_of("16 16 16 f16 f16 f32"), *(replace(step, scope="workgroup") for step in steps))
    return DeviceProfile(
        lanes, products, flexible, tuple(map(_vector_product, _STANDARD_VECTORS)), takes_any_shape=True
    )


def product_of(text: str) -> MatrixProduct:
    """Parses M, N, K, the types of A, B and C, and perhaps the result's type or `saturating`."""
    words = text.removesuffix(" saturating").split()
    m, n, k = map(int, words[:3])
    a, b, c, *others = (ELEMENT_TYPES[word] for word in words[3:])
    return MatrixProduct(m, n, k, a, b, c, others[0] if others else c, text.endswith("saturating"), "subgroup")


def _vector_product(text: str) -> VectorProduct:
    input, input_as, matrix, bias, result = (ELEMENT_TYPES[word] for word in text.split()[:5])
    return VectorProduct(input, input_as, matrix, bias, result, "packed" in text, "transposes" in text)


def _common_granularity(products: Iterable[MatrixProduct]) -> tuple[MatrixProduct, ...]:
    """A product's granularity depends on the workgroup size. The common multiple suits every size."""
    kinds: dict[MatrixProduct, MatrixProduct] = {}
    for each in products:
        kind = replace(each, m=0, n=0, k=0)
        known = kinds.get(kind, each)
        kinds[kind] = replace(each, m=lcm(each.m, known.m), n=lcm(each.n, known.n), k=lcm(each.k, known.k))
    return tuple(kinds.values())


_STANDARD_PRODUCTS = (
    "16 16 16 f16 f16 f16",
    "16 16 16 f16 f16 f32",
    "16 8 16 f16 f16 f32",
    "16 16 16 f16 f16 f16 f32",
    "16 16 16 f32 f32 f32",
    "16 16 16 bf16 bf16 f32",
    "16 16 16 bf16 bf16 bf16",
    "16 16 32 e4m3 e4m3 f32",
    "16 16 32 e5m2 e5m2 f32",
    "16 16 32 e4m3 e5m2 f16",
    "16 16 32 s8 s8 s32",
    "16 16 32 u8 u8 u32",
    "16 16 32 s8 u8 s32",
    "16 16 32 u8 s8 s32",
    "16 16 32 s8 s8 s32 saturating",
    "16 16 32 u8 u8 u32 saturating",
    "16 16 32 u8 s8 s32 saturating",
)
# Those that VK_NV_cooperative_vector requires.
_STANDARD_VECTORS = (
    "f16 f16 f16 f16 f16 transposes",
    "f16 e4m3 e4m3 f16 f16",
    "f16 e5m2 e5m2 f16 f16",
    "s8 s8 s8 s32 s32",
    "f32 s8 s8 s32 s32",
    "u32 s8 s8 s32 s32 packed",
)
