"""The steps from a module to its lowered form."""

from collections.abc import Callable

from tracetool.devices.faults import internal_error
from tracetool.devices.lowering.barriers import SubgroupBarriers
from tracetool.devices.lowering.built_ins import BuiltIns
from tracetool.devices.lowering.coopvec import CooperativeVectors
from tracetool.devices.lowering.core_forms import CoreForms
from tracetool.devices.lowering.dead_code import remove_dead_code
from tracetool.devices.lowering.long_vectors import LongVectors
from tracetool.devices.lowering.matrices import Matrices
from tracetool.devices.lowering.matrix2 import Matrices2
from tracetool.devices.lowering.matrix_forms import MatrixForms
from tracetool.devices.lowering.microscaling import Microscaling
from tracetool.devices.lowering.narrow_subgroups import NarrowSubgroups
from tracetool.devices.lowering.reconvergence import Reconvergence
from tracetool.devices.lowering.small_floats import SmallFloats
from tracetool.devices.lowering.target import Target
from tracetool.devices.lowering.untyped import UntypedPointers
from tracetool.devices.lowering.wide_subgroups import WideSubgroups
from tracetool.errors import TraceError, UnsupportedError
from tracetool.spirv.module import Module


def lower_subgroups(module: Module, target: Target) -> Module:
    if not target.emulates_subgroups:
        return module
    return (NarrowSubgroups if target.lanes < target.device_lanes else WideSubgroups)(module, target).run()


PASSES: tuple[Callable[[Module, Target], Module], ...] = (
    remove_dead_code,
    UntypedPointers.apply,
    CoreForms.apply,
    Microscaling.apply,
    MatrixForms.apply,
    Matrices2.apply,
    Matrices.apply,
    CooperativeVectors.apply,
    LongVectors.apply,
    SmallFloats.apply,
    BuiltIns.apply,
    lower_subgroups,
    SubgroupBarriers.apply,
    Reconvergence.apply,
)
"""A pass may write what a later one lowers."""


def lower(module: Module, target: Target) -> Module:
    """Raises UnsupportedError with what stands in the way, be it in the shader or a bug of ours."""
    for step in PASSES:
        try:
            module = step(module, target)
        except UnsupportedError:
            raise
        except Exception as error:
            # Only the first pass reads the user's module. The others read what we wrote.
            is_in_shader = isinstance(error, TraceError) and step is remove_dead_code
            raise UnsupportedError(str(error if is_in_shader else internal_error(error))) from error
    return module
