"""Builds the public form of a dispatch, for reports, minimized traces and reproducers.

Every object is made anew from the fields that are named here, so a field that the model gains later stays private.
`minimize.leftovers` tells the user about all that is named here, and must change with it.
"""

import getpass
import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tracetool.devices.vulkan.table import TABLE
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction, encode_string
from tracetool.spirv.builder import Builder
from tracetool.spirv.lines import file_name, with_lines
from tracetool.spirv.module import EXTENDED, Module
from tracetool.spirv.scrub import scrub_text
from tracetool.trace.model import (
    Buffer,
    DeviceProperties,
    Dispatch,
    FailureKind,
    Kernel,
    LazyDispatches,
    Memory,
    Recorder,
    Shader,
    Trace,
)

_SHORTEST_NAME = 3
_ASSIGNMENT = re.compile(r"""\b([A-Z][A-Z0-9_]+)=("[^"]*"|'[^']*'|\S+)""")
_PLAIN_FILE = re.compile(r"[\w+-][\w.+-]{0,63}\.\w{1,8}")
_DEBUG_SETS = ("NonSemantic.", "OpenCL.DebugInfo", "DebugInfo")
_ENDINGS = {
    "crash": "the driver crashed",
    "device-lost": "the device was lost",
    "timeout": "the dispatch did not finish",
    "stopped": "the application was stopped",
}
_SYMPTOM = re.compile(
    r"""\bSIG(?:ABRT|SEGV|BUS|ILL|FPE|TRAP|KILL|TERM|INT|HUP|PIPE)\b | \bVK_ERROR_[A-Z_]+
    | (?:(?<=died[ ]of[ ])|(?<=crashed:[ ])|(?<=stopped:[ ]))STATUS_[0-9A-Z_]{1,32}
    | \b[\w-]{1,64}\.(?:c|cc|cpp|h|hpp|rs):\d+ | Assertion[ ]`[^\n']{1,200}'
    | LLVM[ ]ERROR(?::[ ]Cannot[ ]select)? | while[ ]the[ ]driver[ ]compiled[ ]this[ ]shader""",
    re.VERBOSE,
)
_WINDOWS_ASSERTION = re.compile(r"Assertion failed: ([^\n]{1,200}?), file ([^\n]{1,300}?), line (\d+)")


def public_dispatch(dispatch: Dispatch) -> Dispatch:
    """The same work with the same data, but without its label and its place in the run."""
    memories = (
        Memory(each.before, each.after, each.address, each.optimal, host_active=each.host_active)
        for each in dispatch.memories
    )
    buffers = (
        Buffer(
            each.set,
            each.binding,
            each.memory,
            each.offset,
            each.size,
            each.element,
            each.type,
            each.shape,
            image=each.image,
            sampler=each.sampler,
            misuse=each.misuse,
        )
        for each in dispatch.buffers
    )
    return Dispatch(
        kernel=dispatch.kernel and _public_kernel(dispatch.kernel),
        groups=dispatch.groups,
        base_group=dispatch.base_group,
        memories=tuple(memories),
        buffers=tuple(buffers),
        push_constants=dispatch.push_constants,
        push_constant_ranges=dispatch.push_constant_ranges,
        pushed=dispatch.pushed,
        recorder=dispatch.recorder and public_recorder(dispatch.recorder),
        unsupported=None if dispatch.unsupported is None else "the capture could not record it faithfully",
        failure=None if dispatch.failure is None else public_failure(dispatch.failure_kind, dispatch.failure),
        failure_kind=dispatch.failure_kind,
    )


def public_run(trace: Trace) -> Trace:
    """Public dispatches that keep their places in the run, which are numbers. Its events are not public."""

    def placed(index: int) -> Dispatch:
        original = trace.dispatches[index]
        public = public_dispatch(original)
        memories = (
            replace(ours, allocation=theirs.allocation, allocation_offset=theirs.allocation_offset)
            for ours, theirs in zip(public.memories, original.memories, strict=True)
        )
        buffers = (
            replace(ours, resource=theirs.resource, resource_offset=theirs.resource_offset)
            for ours, theirs in zip(public.buffers, original.buffers, strict=True)
        )
        return replace(public, memories=tuple(memories), buffers=tuple(buffers))

    return Trace(LazyDispatches(len(trace.dispatches), placed, has_placeholders=False), timeline=trace.timeline)


def public_failure(kind: FailureKind, message: str) -> str:
    """Keeps the signal, the error and the assertion of a driver's message, which may also quote anything else.

    It leaves its own result as it is, since crashes are compared by it.
    """
    message = _WINDOWS_ASSERTION.sub(r"\2:\3: Assertion `\1'", message)
    found = dict.fromkeys(_SYMPTOM.findall(message))
    return f"{_ENDINGS[kind]}: {public_text('; '.join(found))}" if found else _ENDINGS[kind]


def public_recorder(recorder: Recorder) -> Recorder:
    texts = (recorder.device, recorder.driver, recorder.driver_version, recorder.api_version)
    device, driver, driver_version, api_version = map(public_text, texts)
    properties = recorder.properties and _public_properties(recorder.properties)
    return Recorder(device, driver, driver_version, api_version, recorder.executed, properties)


def public_text(text: str) -> str:
    """Removes folders, environment variables, and the names of this machine and its user."""
    text = _ASSIGNMENT.sub(lambda found: "..." if found[1] in os.environ else found[0], scrub_text(text))
    return _own_names().sub("...", text)


def _public_properties(properties: DeviceProperties) -> DeviceProperties:
    """Blame depends on these. They are the same for all devices of a model."""
    members = {name for struct in TABLE["structs"].values() for name in struct["members"]}
    limits, features = properties.limits.items(), properties.features & {*members, *TABLE["features"]}
    return DeviceProperties(
        vendor_id=properties.vendor_id,
        device_id=properties.device_id,
        limits={name: value for name, value in limits if name in members or re.fullmatch(r"(max|min)[A-Z]\w+", name)},
        features=features,
        enabled_features=properties.enabled_features and properties.enabled_features & features,
        subgroup_range=properties.subgroup_range,
        products=properties.products,
        flexible_products=properties.flexible_products,
    )


def _public_kernel(kernel: Kernel) -> Kernel:
    return Kernel(
        shader=_public_shader(kernel.shader, kernel.entry),
        entry="main",
        specialization=kernel.specialization,
        subgroup_size=kernel.subgroup_size,
        subgroup_size_required=kernel.subgroup_size_required,
        full_subgroups=kernel.full_subgroups,
        robust=kernel.robust,
        specialization_sizes=kernel.specialization_sizes,
        maintenance8=kernel.maintenance8,
        indexing_64bit=kernel.indexing_64bit,
    )


@lru_cache(maxsize=256)
def _public_shader(shader: Shader, entry: str) -> Shader:
    """The shader without debug information, but for line numbers and file names, at which findings point."""
    module = shader.module
    builder = Builder(module, lambda each: not (_has_private_text(each) or _is_debug(module, each)))
    for number, each in enumerate(module.entry_points):
        name = "main" if (each.name, each.model) == (entry, "GLCompute") else f"other{number}"
        operands = (grammar.value_of("ExecutionModel", each.model), each.function, *encode_string(name))
        builder.add(Instruction("OpEntryPoint", operands=(*operands, *each.interface)))
    for source in module.declared("OpSource"):  # Drivers choose workarounds by the language.
        builder.declare("OpSource", source.source_language, source.version)
    return Shader(builder.build(_public_functions(module, builder)).to_bytes())


def _public_functions(module: Module, builder: Builder) -> Iterator[Instruction]:
    names: dict[str, int] = {}
    for function in module.functions.values():
        yield from (function.definition, *function.parameters)
        for block in function.blocks:
            yield Instruction("OpLabel", id=block.label)
            last_line, last_op = None, ""
            for instruction, line in with_lines(module, block):
                if _is_debug(module, instruction):
                    continue
                # Nothing may stand between a merge instruction and its branch.
                if line != last_line and last_op not in ("OpSelectionMerge", "OpLoopMerge"):
                    if line and line.file not in names:
                        names[line.file] = builder.declare("OpString", *encode_string(_public_file(line.file)))
                    operands = (names[line.file], line.line, 0) if line else ()
                    yield Instruction("OpLine" if line else "OpNoLine", operands=operands)
                last_line, last_op = line, instruction.op
                yield instruction
        yield Instruction("OpFunctionEnd")


def _public_file(path: str) -> str:
    name = public_text(file_name(path))
    return name if _PLAIN_FILE.fullmatch(name) else "shader"


def _has_private_text(instruction: Instruction) -> bool:
    """The names of extensions are Khronos's. Any other string is the author's, and means nothing to Vulkan."""
    if instruction.op in ("OpExtension", "OpExtInstImport"):
        return False
    return "LiteralString" in grammar.operand_kinds(instruction.op, instruction.operands)


def _is_debug(module: Module, instruction: Instruction) -> bool:
    if instruction.op == "OpExtInstImport":
        return instruction.string().startswith(_DEBUG_SETS)
    if instruction.op in EXTENDED:
        return module.extended_name(instruction)[0].startswith(_DEBUG_SETS)
    return module.is_non_semantic(instruction) or instruction.op in ("OpDecorateString", "OpMemberDecorateString")


@lru_cache(maxsize=1)
def _own_names() -> re.Pattern[str]:
    host = socket.gethostname()
    names = {host, host.partition(".")[0]}
    with suppress(KeyError, OSError, RuntimeError):  # A container's user may have no name and no home.
        names.add(getpass.getuser())
        names.add(Path.home().name)
    words = sorted((name for name in names if len(name) >= _SHORTEST_NAME), key=len, reverse=True)
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, words)) or '(?!)'})(?![^\W_])")
