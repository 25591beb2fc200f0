"""Instructions on images, samplers and texel buffers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tracetool.errors import UnsupportedError
from tracetool.reference import addresses, memory
from tracetool.reference.images import coordinates
from tracetool.reference.images.colors import Color
from tracetool.reference.images.coordinates import span_of
from tracetool.reference.images.filters import Span
from tracetool.reference.images.handles import Handle, Options
from tracetool.reference.images.sampling import Sample
from tracetool.reference.images.texels import ZERO, Place, Texels
from tracetool.reference.instructions.table import instruction
from tracetool.reference.intervals import Interval, Rules, format_of
from tracetool.reference.lanes import EVERY_LANE, Array
from tracetool.reference.machine import Machine
from tracetool.reference.observers import OriginKind
from tracetool.reference.pointers import TexelPointer, Window
from tracetool.reference.program import Step
from tracetool.reference.values import Value, codes_of, spread, tainted, worst
from tracetool.spirv import grammar, types
from tracetool.spirv.image_types import image_type
from tracetool.spirv.reflection_model import ImageType
from tracetool.trace.images import ImageView, Sampler

_ALL = EVERY_LANE.array
_FAR = 1 << 31


def _parts(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple) else (value,)


def _shaped(step: Step, parts: Sequence[Value]) -> Any:
    return tuple(parts[: step.type.length]) if isinstance(step.type, types.Vector) else parts[0]


def _image_operands(machine: Machine, step: Step) -> dict[str, list[Any]]:
    """The values that come with each bit of the mask."""
    if not (mask := step.instruction.image_operands):
        return {}
    ids, found = iter(step.instruction.parameters("image_operands")), {}
    for name in grammar.flags_of("ImageOperands", mask):
        kinds = grammar.parameter_kinds("ImageOperands", (grammar.value_of("ImageOperands", name), 0, 0))
        found[name] = [machine[next(ids)] for _ in kinds]
    return found


def _declared(machine: Machine, id: int) -> ImageType:
    """The type of an image operand, or of what it points to."""
    module = machine.program.module
    definition = module.definition(module.definition(id).type)
    found = image_type(module, module.definition(definition.type_) if definition.op == "OpTypePointer" else definition)
    if found is None or found.is_multisampled:
        raise UnsupportedError("the reference lacks multisampled images")
    return found


def _each(machine: Machine, options: Options) -> Iterator[Window]:
    """Only the lanes that hold a descriptor are active for it."""
    for where, window in options:
        if machine.mask.any(where):
            with machine.only(where):
                yield window


def _code(machine: Machine, step: Step, kind: OriginKind, what: str) -> Array:
    return _ALL * np.uint8(machine.code(step, kind, what, machine.mask.array))


def _axes(view_type: str) -> int:
    return {"2d": 2, "cube": 2, "3d": 3}.get(view_type.removesuffix("-array"), 1)


def _view(machine: Machine, step: Step, window: Window, declared: ImageType) -> tuple[ImageView | None, Array | None]:
    """The view, if the instruction can use it, and the code of what makes its use unpredictable."""
    buffer = window.region.buffer
    if buffer is None:
        return None, _code(machine, step, "out-of-bounds", "uses a descriptor outside its array")
    if (view := buffer.image) is None:
        if buffer.size:
            raise UnsupportedError(f"the shader uses {buffer} as an image, but it is a buffer")
        return None, None
    is_float = declared.sampled_type is None or declared.sampled_type.kind == "float"
    is_cube = declared.view_type.startswith("cube")
    if step.name.startswith("OpImageQuery"):
        is_float, declared = not view.format.is_integer, replace(declared, format=None)
    stated = f"uses {buffer}, a {view}, as a {declared.view_type} image of {declared.format or declared.sampled_type}"
    if _axes(declared.view_type) != view.image.dimensions or is_float == view.format.is_integer:
        return None, _code(machine, step, "undefined", stated)
    if is_cube and view.layers % 6:
        return None, _code(machine, step, "undefined", stated)
    # Vulkan leaves these undefined too, but most devices go by the view, and applications rely on that.
    is_alike = declared.view_type == view.type and declared.format in (None, view.format.name)
    return view, None if is_alike else _code(machine, step, "feature", stated)


def _result(machine: Machine, step: Step, color: Color, codes: Array | None) -> Value:
    """Of one component."""
    center, low, high, dtype = color.center[0], color.low[0], color.high[0], step.dtype
    undefined = spread(worst(codes, None if color.codes is None else color.codes[0]), dtype.itemsize)
    if dtype.kind != "f":
        ends = () if color.is_exact else (low.astype(dtype), high.astype(dtype))
        return Value(center.astype(dtype), *ends).with_undefined(undefined)
    rules = replace(machine.rules(step, dtype), mode=None)
    with machine.unobserved():  # An infinity in a texel is no overflow of this instruction.
        value = machine.float_result(step, Interval(rules, center, low, high).rounded(), [], dtype)
    return value.with_undefined(undefined)


def _swizzled(texels: Texels, color: Color, alpha: Color | None = None) -> list[Color]:
    """R, G, B and A. `alpha` stands in where the format has none."""
    zero, one = texels.constant([0]), texels.constant([1])
    found = {"r": zero, "g": zero, "b": zero, "a": alpha or one, "0": zero, "1": one}
    found |= {name: color.component(index) for index, name in enumerate(texels.names.lower())}
    if texels.view.format.aspect != "color":
        # Before Vulkan 1.3 these were undefined.
        found["1"] = found["a"] = one.tainted(_code(texels.machine, texels.step, "feature", "reads beside a depth"))
    return [found[name] for name in texels.view.swizzle]


def _nothing(machine: Machine, step: Step, codes: Array | None) -> Any:
    """What a null descriptor gives, whose alpha is 0 or 1."""
    zero = Color.exactly(np.zeros((1, *ZERO.shape)))
    alpha = replace(zero, high=zero.high + 1) if machine.bounds else zero
    return _shaped(step, [_result(machine, step, each, codes) for each in (zero, zero, zero, alpha)])


def _integers(machine: Machine, step: Step, value: Any) -> tuple[list[Array], Array | None]:
    """Coordinates, and the codes of the lanes where they are unpredictable."""
    parts = _parts(value)
    codes = worst(*(machine.unpredictable(step, each, "a coordinate") for each in parts))
    return [np.clip(each.signed.astype(np.int64), -_FAR, _FAR) for each in parts], codes


def _intervals(machine: Machine, value: Any) -> list[Interval]:
    """Coordinates keep their precision, even where the result's is relaxed."""
    return [Interval.of(each, Rules(format_of(each.data.dtype), machine.bounds)) for each in _parts(value)]


def _offset(machine: Machine, step: Step, operands: dict[str, list[Any]]) -> tuple[list[Array], Array | None]:
    given = operands.get("ConstOffset") or operands.get("Offset")
    return _integers(machine, step, given[0]) if given else ([], None)


def _by_texel(
    machine: Machine, step: Step, handle: Handle, type: types.Type
) -> Iterator[tuple[Texels | None, TexelPointer]]:
    """For each descriptor, the texels at an instruction's integer coordinates."""
    declared = _declared(machine, step.instruction.image)
    operands = {} if step.name == "OpImageTexelPointer" else _image_operands(machine, step)
    numbers, unknown = _integers(machine, step, machine[step.instruction.coordinate])
    (level,), of_level = _integers(machine, step, operands["Lod"][0]) if "Lod" in operands else ([ZERO], None)
    offset, of_offset = _offset(machine, step, operands)
    axes, unknown = _axes(declared.view_type), worst(unknown, of_level, of_offset, handle.unknown)
    position = [each + by for each, by in zip(numbers, offset, strict=False)] if offset else numbers
    has_layer = declared.view_type.endswith(("-array", "cube"))
    place = Place(position[:axes], numbers[axes] if has_layer else ZERO, level)
    for window in _each(machine, handle.images):
        view, codes = _view(machine, step, window, declared)
        texels = Texels(machine, step, window, view) if view else None
        pointer = texels.pointer(place, type) if texels else TexelPointer(window, ZERO - type.size, type)
        pointer.unknown = worst(unknown, codes)
        yield texels, pointer


@instruction("OpImageRead", "OpImageFetch")
def _read(machine: Machine, step: Step) -> Any:
    def read(texels: Texels | None, pointer: TexelPointer) -> Any:
        if texels is None:
            return _nothing(machine, step, pointer.unknown)
        color, outside = texels.read(pointer), pointer.offset < 0
        codes, alpha = pointer.unknown, None
        if machine.mask.any(outside):
            color, alpha, more = _beyond(texels, pointer, color)
            codes = worst(codes, more)
        parts = _swizzled(texels, color, alpha)[: getattr(step.type, "length", 1)]
        return _shaped(step, [_result(machine, step, each, codes) for each in parts])

    places = _by_texel(machine, step, machine[step.instruction.image], step.type)
    return machine.merged((read(*each) for each in places), step.type)


def _beyond(texels: Texels, pointer: TexelPointer, color: Color) -> tuple[Color, Color | None, Array | None]:
    """A read outside the view: its color, what stands in for a missing alpha, and the codes of all components."""
    machine, kernel, outside = texels.machine, texels.machine.run.dispatch.kernel, pointer.offset < 0
    assert kernel and pointer.level is not None
    codes = None if color.codes is None else color.codes.max(axis=0) * outside
    if texels.view.is_buffer or "images2" in kernel.robust or not kernel.has_robust_images:
        return color, None, codes
    if machine.mask.any(no_level := (pointer.level < 0) | (pointer.level >= texels.view.levels)):
        code = machine.code(
            texels.step, "robust", "reads a mip level that the view lacks", machine.mask.within(no_level)
        )
        codes = worst(codes, no_level * np.uint8(code))
    outside = outside & machine.bounds
    opaque = texels.constant([name == "A" for name in texels.names])
    return color.including(opaque, outside), texels.constant([1]).including(texels.constant([0]), outside), codes


@instruction("OpImageWrite")
def _write(machine: Machine, step: Step) -> None:
    color, type = list(_parts(machine[step.instruction.texel])), machine.types.type_of(step.instruction.texel)
    for texels, pointer in _by_texel(machine, step, machine[step.instruction.image], type):
        if texels is None:
            machine.taint_branch(step, pointer.unknown, "where it writes")
            continue
        missing = []
        if any("RGBA".index(name) >= len(color) for name in texels.names):
            code = _code(machine, step, "undefined", f"writes fewer components than {texels.view.format} has")
            missing = [tainted(color[0], code)] * 3
        texels.write(pointer, color + missing)


@instruction("OpImageTexelPointer")
def _texel_pointer(machine: Machine, step: Step) -> Any:
    id, type = step.instruction.image, addresses.pointee_of_type(machine, step.instruction.type)
    image = addresses.pointee_of(machine, id)
    handle = machine.merged((memory.load(machine, step, each) for each in addresses.targets(machine, step, id)), image)
    return machine.merged((pointer for _, pointer in _by_texel(machine, step, handle, type)), step.type)


@instruction("OpSampledImage")
def _sampled_image(machine: Machine, step: Step) -> Any:
    return machine[step.instruction.image].with_sampler(machine[step.instruction.sampler])


@instruction("OpImage")
def _image(machine: Machine, step: Step) -> Any:
    return machine[step.instruction.sampled_image]


@instruction("OpImageQuerySize", "OpImageQuerySizeLod", "OpImageQueryLevels")
def _query(machine: Machine, step: Step) -> Any:
    handle, declared = machine[step.instruction.image], _declared(machine, step.instruction.image)
    level, unknown = ZERO, None
    if step.name.endswith("Lod"):
        (level,), unknown = _integers(machine, step, machine[step.instruction.level_of_detail])

    def query(window: Window) -> Any:
        view, codes = _view(machine, step, window, declared)
        numbers, no_level = [ZERO] * 3, ~_ALL
        if view and step.name == "OpImageQueryLevels":
            numbers = [ZERO + view.levels]
        elif view:
            layers = view.layers // 6 if declared.view_type.startswith("cube") else view.layers
            numbers = [*Texels(machine, step, window, view).extent(level), ZERO + layers]
            no_level = (level < 0) | (level >= view.levels)
        values = (tainted(Value(each.astype(step.dtype)), worst(codes, unknown, handle.unknown)) for each in numbers)
        what = "asks for the size of a mip level that the view lacks"
        return _shaped(step, [machine.mark(step, each, no_level, what) for each in values])

    return machine.merged(map(query, _each(machine, handle.images)), step.type)


def _with_sampler(machine: Machine, step: Step, operation: Callable[[Sample], list[Color]]) -> Any:
    handle, declared = machine[step.instruction.sampled_image], _declared(machine, step.instruction.sampled_image)
    operands = _image_operands(machine, step)
    given = list(_parts(machine[step.instruction.coordinate]))
    depth = [machine[step.instruction.d_ref]] if "Dref" in step.name else []
    numbers, references = _intervals(machine, tuple(given)), _intervals(machine, tuple(depth))
    offset, unknown = _offset(machine, step, operands)
    axes, face = _axes(declared.view_type), None
    if "Proj" in step.name:
        references, numbers = ([each / numbers[axes] for each in part] for part in (references, numbers[:axes]))
    position = [span_of(each) for each in numbers[:axes]]
    if declared.view_type.startswith("cube"):
        (face, position), axes = coordinates.on_cube(numbers[:3]), 3
    layer = span_of(numbers[axes]) if declared.view_type.endswith("-array") else None
    reference = span_of(references[0]) if references else None
    levels = [part for name in ("Lod", "Grad", "MinLod") for each in operands.get(name, ()) for part in _parts(each)]
    used = given[: axes + bool(layer or "Proj" in step.name)]
    unknown = worst(unknown, handle.unknown, codes_of([*used, *depth, *levels]))

    def results() -> Iterator[Any]:
        for window in _each(machine, handle.images):
            view, of_view = _view(machine, step, window, declared)
            for holder in _each(machine, handle.samplers):
                sampler = holder.region.buffer.sampler if holder.region.buffer else None
                codes = worst(unknown, of_view, _misuse(machine, step, view, sampler) if view else None)
                if view and sampler:
                    texels = Texels(machine, step, window, view)
                    colors = operation(Sample(texels, sampler, position, layer, face, offset, reference))
                    yield _shaped(step, [_result(machine, step, each, codes) for each in colors])
                else:
                    yield _nothing(machine, step, codes)

    return machine.merged(results(), step.type)


def _misuse(machine: Machine, step: Step, view: ImageView, sampler: Sampler | None) -> Array | None:
    """The code of what makes a sampler's results unpredictable."""
    if sampler is None:
        return _code(machine, step, "out-of-bounds", "uses a descriptor that holds no sampler")
    compares, filters = "Dref" in step.name, {sampler.mag_filter, sampler.min_filter}
    if compares != bool(sampler.compare):
        what = "compares depths with a sampler that does not" if compares else "uses a sampler that compares depths"
        return _code(machine, step, "undefined", what)
    if compares and view.format.aspect != "depth":
        return _code(machine, step, "feature", f"compares depths in {view.format}")
    if sampler.unnormalized and (view.type not in ("1d", "2d") or view.levels > 1):
        return _code(machine, step, "feature", f"has unnormalized coordinates in a {view}")
    if "Gather" in step.name:
        return None
    if view.format.is_integer and "linear" in {*filters, sampler.mipmap_mode}:
        return _code(machine, step, "feature", f"filters the integers of {view.format}")
    if compares and "linear" in filters:
        return _code(machine, step, "feature", "filters depth comparisons, which each device does in its own way")
    if sampler.max_anisotropy and ("nearest" in filters or "Grad" in _image_operands(machine, step)):
        return _code(machine, step, "feature", "filters anisotropically, which each device does in its own way")
    return None


@instruction(*(f"OpImageSample{form}ExplicitLod" for form in ("", "Dref", "Proj", "ProjDref")))
def _sample(machine: Machine, step: Step) -> Any:
    operands = _image_operands(machine, step)
    intervals = partial(_intervals, machine)

    def sample(sample: Sample) -> list[Color]:
        if "Grad" in operands:
            gradients = list(map(intervals, operands["Grad"]))
            if sample.face is not None:
                direction = intervals(machine[step.instruction.coordinate])[:3]
                gradients = [coordinates.cube_gradient(sample.face, direction, each) for each in gradients]
            lod = coordinates.lod_of(gradients, sample.texels.view.extent_of(), machine.bounds)
        else:
            lod = span_of(*intervals(*operands["Lod"]))
        if "MinLod" in operands:
            least = span_of(*intervals(*operands["MinLod"])).plus(-sample.sampler.lod_bias)
            lod = Span(*map(np.maximum, lod, least))
        return _swizzled(sample.texels, sample.filtered(lod), sample.one())[: getattr(step.type, "length", 1)]

    return _with_sampler(machine, step, sample)


@instruction("OpImageGather", "OpImageDrefGather")
def _gather(machine: Machine, step: Step) -> Any:
    component = 0 if "Dref" in step.name else machine.types.integer(step.instruction.component)
    given = _image_operands(machine, step).get("ConstOffsets")
    offsets = given and [_integers(machine, step, each)[0] for each in given[0]]

    def gather(sample: Sample) -> list[Color]:
        return [_swizzled(sample.texels, each, sample.one())[component & 3] for each in sample.gathered(offsets)]

    return _with_sampler(machine, step, gather)
