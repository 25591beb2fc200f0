"""How the reference runs a dispatch."""

from collections.abc import Sequence

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.arithmetic.models import Model
from tracetool.reference.fragment_layout import Layout
from tracetool.reference.hardware import UNKNOWN_HARDWARE, Hardware
from tracetool.reference.lanes import Triple
from tracetool.reference.observers import Observer
from tracetool.trace.limits import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Settings:
    subgroup_size: int | None = None
    """None: the kernel's, or else a default."""
    layout: Layout = "rows"
    tries_layout: bool = False
    """Loops over a matrix's elements also run with another layout, for `Evaluation.layout_may_matter`."""
    groups: Sequence[Triple] | None = None
    """The WorkgroupIds to run. None: all."""
    timeout: float = DEFAULT_TIMEOUT
    """Seconds of counted work, not of the clock. An ordinary core needs at least about that long."""
    bounds: bool = True
    hardware: Hardware = UNKNOWN_HARDWARE
    """Whose results the bounds are for."""
    model: Model | None = None
    """Computes float multiply-adds bit for bit as that hardware does, which takes a hundred times as long."""
    pins_operands: bool = False
    """With a model: the device is known to have rounded the operands of its products as the reference does."""
    observers: Sequence[Observer] = ()
    saturate: bool = False
    """Finite operands give a finite result, which shows what an overflow is the cause of."""
