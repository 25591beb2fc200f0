"""The steps from a module to its lowered form."""

from collections.abc import Callable

from tracetool.devices.faults import internal_error
from tracetool.devices.lowering.barriers import drop_subgroup_waits
from tracetool.devices.lowering.built_ins import lower_built_ins
from tracetool.devices.lowering.coopvec import lower_vectors
from tracetool.devices.lowering.core_forms import lower_to_core
from tracetool.devices.lowering.dead_code import remove_dead_code
from tracetool.devices.lowering.long_vectors import lower_long_vectors
from tracetool.devices.lowering.matrices import lower_matrices
from tracetool.devices.lowering.matrix2 import lower_matrices2
from tracetool.devices.lowering.matrix_forms import respell_matrices
from tracetool.devices.lowering.microscaling import lower_microscaling
from tracetool.devices.lowering.narrow_subgroups import NarrowSubgroups
from tracetool.devices.lowering.reconvergence import strengthen_reconvergence
from tracetool.devices.lowering.small_floats import lower_small_floats
from tracetool.devices.lowering.target import Target
from tracetool.devices.lowering.untyped import lower_untyped_pointers
from tracetool.devices.lowering.wide_subgroups import WideSubgroups
from tracetool.errors import TraceError, UnsupportedError
from tracetool.spirv.module import Module


def lower_subgroups(module: Module, target: Target) -> Module:
    if not target.emulates_subgroups:
        return module
    return (NarrowSubgroups if target.lanes < target.device_lanes else WideSubgroups)(module, target).run()


PASSES: tuple[Callable[[Module, Target], Module], ...] = (
    remove_dead_code,
    lower_untyped_pointers,
    lower_to_core,
    lower_microscaling,
    respell_matrices,
    lower_matrices2,
    lower_matrices,
    lower_vectors,
    lower_long_vectors,
    lower_small_floats,
    lower_built_ins,
    lower_subgroups,
    drop_subgroup_waits,
    strengthen_reconvergence,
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
