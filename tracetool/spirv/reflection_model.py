"""The result types of reflection, which describe an entry point after specialization."""

from functools import cached_property
from typing import Literal

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass

DescriptorKind = Literal[
    "storage",
    "uniform",
    "storage image",
    "sampled image",
    "combined image sampler",
    "sampler",
    "storage texel buffer",
    "uniform texel buffer",
    "acceleration structure",
    "other",
]


@dataclass(frozen=True)
class ImageType:
    """What an OpTypeImage declares."""

    view_type: str
    """The type of view that it needs, as `trace.images.ViewType` spells it."""
    sampled_type: ElementType | None
    format: str | None
    """Vulkan's name, without VK_FORMAT_. None: the shader leaves it to the view."""
    is_multisampled: bool = False


@dataclass(frozen=True)
class ShaderBinding:
    """One descriptor binding that the entry point uses, over all the variables that are declared on it."""

    set: int
    binding: int
    name: str
    kind: DescriptorKind
    count: int | None
    """Descriptors in the binding: 1 unless it is an array, None for a runtime array."""
    type: ElementType | None
    """The type of what is written, or else of what is read; None where that is mixed."""
    reads: bool
    writes: bool
    """Whether any instruction may do so, whatever the variable's decorations say."""
    images: tuple[ImageType, ...] = ()
    """The types of its variables, if they are images or texel buffers. An array of descriptors may mix several."""
    has_atomics: bool = False
    """Whether an atomic operation may reach its texels."""
    is_filtered: bool = False
    """Whether its texels may go through a sampler's filter."""

    @property
    def is_buffer(self) -> bool:
        return self.kind in ("storage", "uniform")

    @property
    def is_sampled(self) -> bool:
        """Whether barriers count its reads as sampled ones."""
        return self.kind in ("sampled image", "combined image sampler", "uniform texel buffer")

    @property
    def has_sampler(self) -> bool:
        return self.kind in ("sampler", "combined image sampler")


@dataclass(frozen=True)
class SpecConstant:
    id: int
    name: str
    type: ElementType | None
    """None for a Boolean, which Vulkan passes in 4 bytes."""
    default: int
    """As bits."""

    @property
    def size(self) -> int:
        return self.type.size if self.type else 4


@dataclass(frozen=True)
class MatrixType:
    type: ElementType
    rows: int
    columns: int
    use: Literal["A", "B", "accumulator"] | None
    """None for SPV_NV_cooperative_matrix, whose types serve for all three."""
    scope: Literal["subgroup", "workgroup"]

    def __str__(self) -> str:
        return f"{self.rows}×{self.columns} {self.type} {self.use or ''}".rstrip()


@dataclass(frozen=True)
class MatrixProduct:
    """One kind of multiply-add. Integer types are signed as the instruction's operands say."""

    m: int
    n: int
    k: int
    a: ElementType
    b: ElementType
    c: ElementType
    result: ElementType
    saturating: bool
    scope: Literal["subgroup", "workgroup"]

    def __str__(self) -> str:
        saturating = " saturating" if self.saturating else ""
        scope = " per workgroup" if self.scope == "workgroup" else ""
        return f"{self.m}×{self.n}×{self.k} {self.a}·{self.b}+{self.c}→{self.result}{saturating}{scope}"


OptimalLayout = Literal["inferencing", "training"]


@dataclass(frozen=True)
class OptimalShape:
    """A matrix of cooperative vectors in an opaque layout, as it was converted: before any transposition."""

    rows: int
    columns: int
    type: ElementType
    layout: OptimalLayout

    @property
    def row_size(self) -> int:
        return self.columns * self.type.size

    @property
    def plain_size(self) -> int:
        return self.rows * self.row_size

    def __str__(self) -> str:
        return f"{self.rows}×{self.columns} {self.type} matrix in the {self.layout}-optimal layout"


@dataclass(frozen=True)
class Reflection:
    version: tuple[int, int]
    capabilities: frozenset[str]
    extensions: frozenset[str]
    workgroup_size: tuple[int, int, int]
    resources: tuple[ShaderBinding, ...]
    push_constant_size: int
    """The end of the last member of the push constant block, or 0."""
    shared_size: int
    """Bytes of workgroup memory."""
    matrices: tuple[MatrixType, ...]
    products: tuple[MatrixProduct, ...]
    reads_addresses: bool
    writes_addresses: bool
    """Whether memory may be read, or written, through device addresses."""
    addressed_type: ElementType | None
    """Like `ShaderBinding.type`, for memory that is reached through device addresses."""

    @property
    def cooperative(self) -> bool:
        return any(name.startswith(("CooperativeMatrix", "CooperativeVector")) for name in self.capabilities)

    @property
    def uses_addresses(self) -> bool:
        return self.reads_addresses or self.writes_addresses

    @property
    def has_nv_matrices(self) -> bool:
        """Whether it uses SPV_NV_cooperative_matrix, for which a device has a separate list of shapes."""
        return "CooperativeMatrixNV" in self.capabilities

    @property
    def has_vectors(self) -> bool:
        return "CooperativeVectorNV" in self.capabilities

    @cached_property
    def has_images(self) -> bool:
        """Or samplers, or texel buffers."""
        return any(each.images or each.has_sampler for each in self.resources)

    def resource(self, set: int, binding: int) -> ShaderBinding | None:
        return self._by_slot.get((set, binding))

    @cached_property
    def _by_slot(self) -> dict[tuple[int, int], ShaderBinding]:
        return {(each.set, each.binding): each for each in self.resources}
