"""The pictures of a report: a wrong image beside the right one, and the input images of the attached dispatch."""

import base64

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.trace.data import Bytes
from tracetool.trace.model import Dispatch
from tracetool.verdict.comparison import ViewComparison
from tracetool.verdict.sketch import cell_side, count_by_cell
from tracetool.workflows.pictures import can_be_shown, colors_of, png, texels_of

_LONGEST_SIDE = 256
_MOST_INPUTS = 4
_RIGHT, _WRONG = (40, 40, 40), (255, 60, 40)


@dataclass(frozen=True)
class Picture:
    caption: str
    png: str
    """In base64."""
    values: int = 0
    """How many elements' values it shows, if only roughly."""


def output_pictures(compared: ViewComparison, *, with_values: bool) -> list[Picture]:
    """Pictures of a wrong image. Without values, they show only where the wrong texels are."""
    image = compared.view.buffer.image if compared.view.buffer else None
    if not (image and can_be_shown(image) and compared.view.size == image.size):
        return []
    if compared.view.type != image.format.element:
        return []
    wrong = np.asarray(texels_of(image, compared.wrong).any(-1))
    step = cell_side(max(wrong.shape), _LONGEST_SIDE)
    marks = np.where(count_by_cell(wrong, (step, step))[..., None] > 0, _WRONG, _RIGHT).astype(np.uint8)
    pictures = [_picture(f"Wrong texels in red ({image})", marks)]
    if with_values:
        both = [texels_of(image, bits)[::step, ::step] for bits in (compared.expected, compared.actual)]
        (expected, actual), scale = colors_of(image, both)
        count = both[0].size
        pictures[:0] = _picture(f"Expected{_legend(scale, step)}", expected, count), _picture("Actual", actual, count)
    return pictures


def input_pictures(public: Dispatch) -> tuple[Picture, ...]:
    """Pictures of the input images. Only for a dispatch whose data is published with them."""
    pictures: list[Picture] = []
    for buffer in public.buffers:
        image, binding = buffer.image, public.resource_of(buffer)
        if image and can_be_shown(image) and binding and binding.reads and len(pictures) < _MOST_INPUTS:
            texels = texels_of(image, public.bytes_of(buffer, before=True))
            step = cell_side(max(texels.shape[:2]), _LONGEST_SIDE)
            [colors], scale = colors_of(image, [texels[::step, ::step]])
            pictures.append(_picture(f"{buffer}: {image}{_legend(scale, step)}", colors))
    return tuple(pictures)


def _legend(scale: tuple[float, float], step: int) -> str:
    sampled = f"; one texel of {step}×{step}" if step > 1 else ""
    return f" (black: {scale[0]:.3g}, full: {scale[1]:.3g}, magenta: NaN or infinite{sampled})"


def _picture(caption: str, colors: Bytes, values: int = 0) -> Picture:
    return Picture(caption, base64.b64encode(png(colors)).decode(), values)
