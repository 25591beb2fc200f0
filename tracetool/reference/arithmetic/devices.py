"""Which arithmetic model a device has, by its names."""

import re
from typing import NamedTuple

from tracetool.reference.arithmetic.adders import Formats
from tracetool.reference.arithmetic.models import HALF_SUM_MODELS, MODELS, PLAIN_LOOPS, Model
from tracetool.reference.hardware import INTEL, NVIDIA, hardware_of
from tracetool.reference.intervals import format_of
from tracetool.trace.model import Dispatch, Recorder

_LAVAPIPE_MEASURED = ((26, 1), (26, 2))

# The first that fits. Workstation cards share their numbers across generations, so their words come first.
_NVIDIA = (
    ("hopper", r"G?H[128]00|H20"),
    ("blackwell", r"Blackwell|G?B[123]0[0-9]?|RTX 50[5-9]0"),
    ("ada", r"Ada|AD10\d|RTX 40[5-9]0|L4|L[24]0S?"),
    ("ampere", r"GA10\w|RTX 30[5-9]0|RTX 2050|RTX A\d{3,4}|A[18]00|A(2|10G?|16|30|40)"),
    ("turing", r"TU10\d|RTX 20[6-8]0|Quadro RTX|TITAN RTX|T4"),
)
_RDNA3 = (
    r"NAVI3\d|GFX11[05]\d|PHOENIX2?|STRIX\w*|RX 7[4-9]\d0\w*|W7[4-9]00|Radeon(\(TM\))? (7[468]0M|8[4689]0M|80[456]0S)"
)


class Named(NamedTuple):
    model: Model
    is_verified: bool = False
    """Whether such a device, with such a driver, was seen to give the model's every bit. Only then may it accuse."""


def model_of(recorder: Recorder | None) -> Named | None:
    if recorder is None:
        return None
    if recorder.executed == "reference":
        model = MODELS.get(recorder.device.partition("@")[2])
        return Named(model, is_verified=True) if model else None
    if recorder.executed == "lowered":
        return Named(MODELS["lowered"])
    hardware, names = hardware_of(recorder), f"{recorder.device} {recorder.driver} {recorder.driver_version}"
    if hardware is NVIDIA:
        name = next((name for name, words in _NVIDIA if _has(words, recorder.device)), None)
        return Named(MODELS[name], name == "hopper" and not _has("nvk|mesa", names)) if name else None
    if hardware is INTEL:
        return Named(MODELS["anv"])
    if _has("llvmpipe|lavapipe", names):
        # Its arithmetic is software, which any release may change.
        version = re.search(r"(\d+)\.(\d+)", recorder.driver_version)
        return Named(MODELS["lavapipe"], not version or tuple(map(int, version.groups())) in _LAVAPIPE_MEASURED)
    return Named(MODELS["rdna3"]) if _has(_RDNA3, recorder.device) else None


def models_to_try(dispatch: Dispatch, named: Named | None) -> list[Model]:
    """The device's own first. Of those that multiply this kernel's matrices alike, only one."""
    products = dispatch.reflection.products if dispatch.reflection else ()
    types = [(each.a, each.b, each.result) for each in products if each.a.kind == each.result.kind == "float"]
    formats = [Formats(*(format_of(type.dtype) for type in each)) for each in types]
    found: dict[object, Model] = {}
    for model in (*([named.model] if named else []), *MODELS.values(), *HALF_SUM_MODELS, *PLAIN_LOOPS):
        found.setdefault(tuple(map(model.adder, formats)) or model.half, model)
    return list(found.values())


def _has(words: str, text: str) -> bool:
    return re.search(rf"\b({words})\b", text, re.IGNORECASE) is not None
