"""Images, their views and samplers.

An image's bytes are in a plain layout, whatever the device's tiling: mip level after mip level, in each level layer
after layer, then slices, rows and texels, without gaps. A descriptor of a view is a range of a memory like any other:
it reaches from the view's first texel to its last. So only devices need to know that those bytes are an image.
"""

import math
from typing import Literal, get_args

from tracetool.lazy_dataclass import dataclass
from tracetool.trace.texel_formats import TexelFormat

Extent = tuple[int, int, int]
"""Width, height and depth."""

ViewType = Literal["1d", "2d", "3d", "cube", "1d-array", "2d-array", "cube-array", "buffer"]
Filter = Literal["nearest", "linear", "cubic"]
AddressMode = Literal["repeat", "mirrored-repeat", "clamp-to-edge", "clamp-to-border", "mirror-clamp-to-edge"]
CompareOp = Literal["never", "less", "equal", "less-or-equal", "greater", "not-equal", "greater-or-equal", "always"]
BorderColor = Literal[
    "float-transparent-black",
    "int-transparent-black",
    "float-opaque-black",
    "int-opaque-black",
    "float-opaque-white",
    "int-opaque-white",
]
Reduction = Literal["weighted-average", "min", "max"]
"""Each of these lists its names in the order of Vulkan's enum."""

FormatFeature = Literal[
    "SAMPLED_IMAGE",
    "STORAGE_IMAGE",
    "STORAGE_IMAGE_ATOMIC",
    "UNIFORM_TEXEL_BUFFER",
    "STORAGE_TEXEL_BUFFER",
    "STORAGE_TEXEL_BUFFER_ATOMIC",
    "SAMPLED_IMAGE_FILTER_LINEAR",
    "SAMPLED_IMAGE_FILTER_CUBIC",
    "SAMPLED_IMAGE_FILTER_MINMAX",
]
Misuse = Literal["layout", FormatFeature]
"""The image was in another layout than its descriptor stated, or its format lacked a feature on its device."""

VIEW_TYPES: tuple[ViewType, ...] = get_args(ViewType)
SWIZZLES = "01rgba"
"""In the order of VkComponentSwizzle, after its identity."""
NO_LOD_CLAMP = 1000.0


@dataclass(frozen=True, slots=True)
class Image:
    """A VkImage, or one plane or aspect of it. A texel buffer is a 1D image."""

    format: TexelFormat
    extent: Extent
    dimensions: int = 2
    levels: int = 1
    layers: int = 1
    """A cube has six: +X, -X, +Y, -Y, +Z, -Z."""

    def extent_of(self, level: int) -> Extent:
        width, height, depth = self.extent
        return max(width >> level, 1), max(height >> level, 1), max(depth >> level, 1)

    def blocks_of(self, level: int) -> Extent:
        """A level's extent in the blocks of a compressed format."""
        (width, height, depth), (across, down) = self.extent_of(level), self.format.block
        return -(-width // across), -(-height // down), depth

    def layer_size(self, level: int) -> int:
        return math.prod(self.blocks_of(level)) * self.format.size

    def offset_of(self, level: int, layer: int = 0) -> int:
        return sum(map(self.layer_size, range(level))) * self.layers + layer * self.layer_size(level)

    @property
    def size(self) -> int:
        return self.offset_of(self.levels)


@dataclass(frozen=True, slots=True)
class ImageView:
    """A VkImageView, or with the type "buffer" a VkBufferView. Its methods count levels and layers from its own first.

    Views in one memory whose images are equal and start at the same byte are views of the same image.
    """

    image: Image
    type: ViewType
    format: TexelFormat
    """Its texels have the size of the image's."""
    base_level: int = 0
    levels: int = 1
    base_layer: int = 0
    layers: int = 1
    swizzle: str = "rgba"
    """Where a sampled texel's R, G, B and A come from: each is one of r, g, b, a, 0 and 1."""

    @property
    def is_buffer(self) -> bool:
        return self.type == "buffer"

    @property
    def is_arrayed(self) -> bool:
        return self.type.endswith("-array")

    @property
    def start(self) -> int:
        """The offset of its first texel in the image."""
        return self.image.offset_of(self.base_level, self.base_layer)

    @property
    def size(self) -> int:
        """Its bytes up to its last texel. A view of several levels but not all layers has others' in between."""
        return self.offset_of(self.levels - 1, self.layers)

    def extent_of(self, level: int = 0) -> Extent:
        return self.image.extent_of(self.base_level + level)

    def offset_of(self, level: int, layer: int = 0) -> int:
        """Where a level's layer starts in the descriptor's range."""
        return self.image.offset_of(self.base_level + level, self.base_layer + layer) - self.start

    def range_of(self, level: int) -> slice:
        """The view's layers of a level, in the descriptor's range."""
        return slice(self.offset_of(level), self.offset_of(level, self.layers))

    def shape_of(self, level: int = 0) -> tuple[int, ...]:
        """A level as an array of `format.element`: [layers,] [depth,] [height,] width [, channels]."""
        layers = (self.layers,) if self.is_arrayed or self.type == "cube" else ()
        space = self.image.blocks_of(self.base_level + level)[: self.image.dimensions][::-1]
        return (*layers, *space, *((self.format.channels,) if self.format.channels > 1 else ()))

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of the whole range, which has one only if it is a single level."""
        return self.shape_of() if self.levels == 1 else None

    def __str__(self) -> str:
        extent = "×".join(map(str, self.extent_of()[: self.image.dimensions]))
        parts = [f"{extent} {self.format} {'texel buffer' if self.is_buffer else f'{self.type} image'}"]
        for noun, first, count in (("layer", self.base_layer, self.layers), ("level", self.base_level, self.levels)):
            if count > 1:
                parts.append(f"{noun}s {first}-{first + count - 1}")
            elif first:
                parts.append(f"{noun} {first}")
        return ", ".join(parts if self.swizzle == "rgba" else [*parts, f"swizzle {self.swizzle}"])


@dataclass(frozen=True, slots=True)
class Sampler:
    mag_filter: Filter = "nearest"
    min_filter: Filter = "nearest"
    mipmap_mode: Literal["nearest", "linear"] = "nearest"
    address_modes: tuple[AddressMode, AddressMode, AddressMode] = ("clamp-to-edge",) * 3
    lod_bias: float = 0.0
    min_lod: float = 0.0
    max_lod: float = NO_LOD_CLAMP
    max_anisotropy: float | None = None
    """None: anisotropic filtering is off."""
    compare: CompareOp | None = None
    border_color: BorderColor = "float-transparent-black"
    unnormalized: bool = False
    reduction: Reduction = "weighted-average"

    def __str__(self) -> str:
        filters = "/".join(dict.fromkeys((self.mag_filter, self.min_filter)))
        modes = "/".join(self.address_modes if len(set(self.address_modes)) > 1 else self.address_modes[:1])
        return f"{filters} {modes}{' unnormalized' if self.unnormalized else ''} sampler"


def view_of_all(type: ViewType, format: TexelFormat, extent: Extent, levels: int = 1, layers: int = 1) -> ImageView:
    """A view of the whole of a new image."""
    dimensions = 1 if type in ("1d", "1d-array", "buffer") else 3 if type == "3d" else 2
    return ImageView(Image(format, extent, dimensions, levels, layers), type, format, levels=levels, layers=layers)


def view_of_shape(type: ViewType, format: TexelFormat, shape: tuple[int, ...], levels: int = 1) -> ImageView | None:
    """The view whose first level has this shape, if there is one. A single channel may have an axis too."""
    has_layers = type.endswith("-array") or type == "cube"
    axes = view_of_all(type, format, (1, 1, 1)).image.dimensions + has_layers
    if len(shape) not in (axes, axes + 1) or math.prod(shape[axes:]) != format.channels or not all(shape):
        return None
    width, height, depth = (*shape[has_layers:axes][::-1], 1, 1)[:3]
    extent = width * format.block[0], height * format.block[1], depth
    return view_of_all(type, format, extent, levels, shape[0] if has_layers else 1)
