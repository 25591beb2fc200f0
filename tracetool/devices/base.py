"""The interface of every device: a Vulkan driver, or the reference executor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import DeviceProperties, Dispatch, FailureKind, Outputs, Recorder

if TYPE_CHECKING:  # The driver's process would load msgspec for it.
    from tracetool.trace.events import Dependency

Executed = Literal["native", "lowered", "reference"]
Status = Literal["ok", "crash", "timeout", "unsupported"]


@dataclass(frozen=True)
class VectorProduct:
    """One kind of matrix-vector multiply-add of VK_NV_cooperative_vector."""

    input: ElementType
    input_as: ElementType
    """What the input is converted to, or with `packed` what each of its bytes is."""
    matrix: ElementType
    bias: ElementType
    result: ElementType
    packed: bool = False
    transposes: bool = False
    """Whether a matrix in an optimal layout may be transposed."""

    def __str__(self) -> str:
        converted = f"packed {self.input_as}" if self.packed else self.input_as
        read_as = "" if self.input_as == self.input else f" as {converted}"
        return f"{self.matrix}·({self.input}{read_as})+{self.bias}→{self.result}"


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    kind: Literal["discrete", "integrated", "virtual", "cpu", "other", "reference"]
    driver: str = ""
    driver_version: str = ""
    api_version: str = ""
    subgroup_size: int = 0
    """The default."""
    subgroup_sizes: tuple[int, ...] = ()
    """Those that a compute pipeline can be given."""
    products: tuple[MatrixProduct, ...] = ()
    flexible_products: tuple[MatrixProduct, ...] = ()
    """Multiples of these sizes work too, through VK_NV_cooperative_matrix2."""
    problem: str | None = None
    """What went wrong when the driver was asked about itself, such as a crash in the query for its shapes."""
    vector_products: tuple[VectorProduct, ...] = ()
    properties: DeviceProperties | None = None

    def recorder(self, executed: Executed) -> Recorder:
        return Recorder(self.name, self.driver, self.driver_version, self.api_version, executed, self.properties)


@dataclass(frozen=True)
class RunOptions:
    timeout: float = DEFAULT_TIMEOUT
    """Seconds for one dispatch, the compilation of its shader included."""
    native: bool = False
    """Refuse to lower."""
    lower: bool = False
    """Lower matrices and small floats even where the device has them."""
    timed: bool = False
    """Measure `Execution.seconds`."""
    compile_only: bool = False
    """Make the pipeline and run nothing. The execution has `executables` in place of outputs, and is not judged."""


@dataclass(frozen=True)
class Executable:
    """What a driver's compiler made of a kernel."""

    name: str
    subgroup_size: int
    statistics: Mapping[str, int | float]
    code: Mapping[str, str]
    """Each form of the code that the driver shows, by its name for it, from the first IR to the machine's."""


@dataclass(frozen=True, slots=True)
class Execution:
    status: Status
    executed: Executed
    outputs: Outputs = field(default_factory=dict)
    """When the status is ok: every memory that is in `Dispatch.written` or has a recording.

    A device that found an output equal to the recording returns the very object `Memory.after`.
    """
    reason: str = ""
    flaky_crash: str = ""
    """With the status ok: the driver crashed at or shortly before this dispatch, and did not when that was retried."""
    seconds: float | None = None
    """If the run was timed and the device has timestamps: the dispatch alone, without transfers."""
    subgroup_size: int | None = None
    """With the status ok: the size that a kernel which states none was given."""
    subgroup_range: tuple[int, int] | None = None
    """If no size was fixed: the least and the greatest that the driver was free to run, whichever it reports."""
    failure_kind: FailureKind = "crash"
    """With the status crash: how the run ended."""
    recorder: Recorder | None = None
    """The device that ran it. None: unknown, as for a hand-written recording."""
    addresses: Mapping[int, int] = field(default_factory=dict)
    """Where the device put the memories that have a device address, by their index."""
    executables: tuple[Executable, ...] = ()
    executes_nothing: bool = False
    """With the status unsupported: the kernel was compiled, by a driver that has no GPU behind it."""

    @classmethod
    def recorded(cls, dispatch: Dispatch) -> Self:
        """The run that made the dispatch's recording."""
        executed = dispatch.recorder.executed if dispatch.recorder else "reference"
        if dispatch.failure is None:
            free = dispatch.recorded_subgroup_range
            return cls("ok", executed, dispatch.recording, recorder=dispatch.recorder, subgroup_range=free)
        kind = dispatch.failure_kind
        status: Status = "timeout" if kind == "timeout" else "crash"
        return cls(status, executed, reason=dispatch.failure, failure_kind=kind, recorder=dispatch.recorder)


class MemoryBarrier(NamedTuple):
    """One dependency of an application's barrier, between dispatches that run together."""

    dependency: "Dependency"
    ranges: tuple[tuple[int, int, int], ...] | None
    """Its range, as the memory, offset and size of each part that the dispatches have. None: all memory."""


class Device(ABC):
    @property
    @abstractmethod
    def info(self) -> DeviceInfo:
        """May wait for the driver to start."""

    @abstractmethod
    def run_all(self, dispatches: Iterable[Dispatch], options: RunOptions) -> Iterator[Execution]:
        """One result for each dispatch, in order. A device may read a bounded way ahead, and batch its work.

        Whatever the driver does is a result. Only damaged data (TraceError) raises. The caller may stop early.
        """

    def run(self, dispatch: Dispatch, options: RunOptions | None = None) -> Execution:
        [execution] = self.run_all([dispatch], options or RunOptions())
        return execution

    def run_together(self, commands: Sequence[Dispatch | MemoryBarrier], options: RunOptions) -> Execution:
        """Runs dispatches that all have the same `memories` in one command buffer, with only these barriers.

        The first command is a dispatch. The outputs are what all of them have left.
        """
        return Execution("unsupported", "reference", reason="the device runs one dispatch at a time")

    def twin(self) -> "Device | None":
        """The same device through a driver's process of its own, which compiles while this one does. Close it too."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Leaves no process behind."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
