"""The probe: one dispatch for each kind of float multiply-add that a device lists, and the adder that explains it."""

import base64
from dataclasses import replace

import numpy as np

from tracetool.devices.base import Device, DeviceInfo, RunOptions
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import MODELS, Adder, Formats, Model, format_of, model_of
from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.spirv.types import align
from tracetool.workflows.probe.dispatches import RESULT, matrix_dispatch
from tracetool.workflows.probe.fitting import Sample, best_adder, gives_all, share_given
from tracetool.workflows.probe.operands import Operands, operands
from tracetool.workflows.suite.device_profile import WORKGROUP_INVOCATIONS, profile_of

ORDINARY = ("cancelling", "wide", "normal", "positive", "whole", "ties")
CORNERS = ("subnormal", "tiny", "huge", "zeros", "specials")
_SIDE = 16


@dataclass(frozen=True)
class Arithmetic:
    """How a device computes one kind of multiply-add. Nothing in it comes from a user or a trace."""

    product: str
    description: str = ""
    parameters: str = ""
    """The adder as a row of the models would spell it."""
    ordinary: float = 0.0
    corners: float = 0.0
    """The shares of the results that the adder gives bit for bit: of ordinary numbers, and of special ones."""
    models: tuple[str, ...] = ()
    """Those that give all the ordinary results."""
    problem: str = ""
    results: str = ""
    """If the adder does not give them all: their bytes in base64, kind after kind. The operands are always the same."""

    def __str__(self) -> str:
        if self.problem:
            return f"{self.product}: not measured, since {self.problem}"
        if self.ordinary < 1:
            return f"{self.product}: unknown; {_percent(self.ordinary)} of the results fit {self.description}"
        like = f" (as {', '.join(self.models)})" if self.models else " (as no model)"
        corners = f"; {_percent(self.corners)} of the results from special numbers" if self.corners < 1 else ""
        return f"{self.product}: {self.description}{like}{corners}"


def probe(device: Device, timeout: float = 20) -> list[Arithmetic]:
    """A failure is a result too, and ends the probe: the device may be the one that a report is about."""
    found: list[Arithmetic] = []
    for product in float_products(device.info):
        try:
            found.append(_measure(device, product, profile_of(device.info).lanes, timeout))
        except TracetoolError:
            found.append(Arithmetic(str(product), problem="its shader could not be compiled or run here"))
        if found[-1].problem:
            break
    return found


def float_products(info: DeviceInfo) -> list[MatrixProduct]:
    """The deepest shape for each scope and types. For the reference, the types that its model has."""
    profile, found = profile_of(info), {}
    listed = [*profile.products, *(each for each in profile.flexible if each.scope == "workgroup")]
    if info.kind == "reference":
        named = model_of(info.recorder("reference"))
        listed = [each for each in profile.products if named and _has_types(named.model, each)]
    for each in sorted(listed, key=lambda each: (each.k, each.m * each.n)):
        if each.result.kind == "float" and each.c == each.result and each.a == each.b and each.a.size < 4:
            found[each.scope, each.a.name, each.result.name] = each
    return [found[key] for key in sorted(found)]


def _measure(device: Device, product: MatrixProduct, lanes: int, timeout: float) -> Arithmetic:
    """The kinds of operands share one dispatch, in which each has a square on the diagonal of D."""
    rng, types, kinds = np.random.default_rng(0), (product.a, product.b, product.c), (*ORDINARY, *CORNERS)
    parts = [operands(kind, rng, (_SIDE, _SIDE, product.k), types) for kind in kinds]
    squares = [slice(at * _SIDE, (at + 1) * _SIDE) for at in range(len(parts))]
    m, n = (align(len(parts) * _SIDE, step) for step in (product.m, product.n))
    shapes = (m, product.k), (product.k, n), (m, n)
    whole = Operands(*(np.zeros(shape, type.dtype) for shape, type in zip(shapes, types, strict=True)))
    for part, square in zip(parts, squares, strict=True):
        whole.a[square], whole.b[:, square], whole.c[square, square] = part
    dispatch = matrix_dispatch(product, WORKGROUP_INVOCATIONS if product.scope == "workgroup" else lanes, whole)
    execution = device.run(dispatch, RunOptions(timeout, native=True))
    if execution.status != "ok":
        # Not the driver's own words, which may hold paths.
        return Arithmetic(str(product), problem=f"the dispatch ended with `{execution.status}`")
    if RESULT not in execution.outputs:
        return Arithmetic(str(product), problem="the device gave no result")
    results = execution.outputs[RESULT].read().view(product.result.dtype).reshape(m, n)
    samples = [Sample(part, results[square, square]) for part, square in zip(parts, squares, strict=True)]
    return _explained(product, samples[: len(ORDINARY)], samples[len(ORDINARY) :])


def _explained(product: MatrixProduct, ordinary: list[Sample], corners: list[Sample]) -> Arithmetic:
    adders = {model.name: _adder(model, product) for model in MODELS.values() if _has_types(model, product)}
    exact = [each for each in dict.fromkeys(adders.values()) if gives_all(each, ordinary, product.k)]
    fitting = [name for name, each in adders.items() if each in exact]
    in_corners = {each: share_given(each, corners, product.k) for each in exact or [best_adder(ordinary, product.k)]}
    adder = max(in_corners, key=in_corners.__getitem__)
    shares = [1.0 if exact else share_given(adder, ordinary, product.k), in_corners[adder]]
    found = Arithmetic(str(product), str(adder), repr(adder), shares[0], shares[1], tuple(fitting))
    if min(shares) == 1:
        return found
    results = b"".join(each.results.tobytes() for each in ordinary + corners)
    return replace(found, results=base64.b64encode(results).decode())


def _formats(product: MatrixProduct) -> Formats:
    return Formats(*(format_of(type.dtype) for type in (product.a, product.b, product.result)))


def _adder(model: Model, product: MatrixProduct) -> Adder:
    return model.adder(_formats(product))


def _has_types(model: Model, product: MatrixProduct) -> bool:
    return product.a.kind == "float" and model.own_adder(format_of(product.a.dtype)) is not None


def _percent(share: float) -> str:
    """Never rounded up to 100%."""
    return f"{int(share * 1000) / 10:g}%"
