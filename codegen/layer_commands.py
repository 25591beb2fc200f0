"""Write the parts of the capture layer that follow from Vulkan's registry: layer_commands.py FOLDER

functions.h is the table of the next layer's device functions. forwarded.cpp has a hook for every vkCmd function, which
sends it to the command buffer's current step, and the lists of aliases, structure sizes, features and formats.
"""

import re
import sys
from pathlib import Path
from typing import Any

from vulkan_object import get_vulkan_object

VULKAN = get_vulkan_object()
# Actions that write no buffer.
HARMLESS = re.compile(r"ResetQueryPool|SetCheckpoint|DebugUtilsLabel|DebugMarker")
# The CommandBuffer call that gives an action its step and its event. Other actions may touch any memory.
ACTIONS = {
    r"WriteTimestamp2?|EndQuery(IndexedEXT)?": "write_query(queryPool)",
    r"BeginRenderPass2?": "begin_render_pass(pRenderPassBegin->renderPass)",
    r"EndRenderPass2?": "end_render_pass()",
    r"ClearAttachments|BeginQuery.*|NextSubpass2?|(Begin|End)Rendering.*": "action()",
    r"CopyQueryPoolResults|WriteBufferMarker2?AMD": "unrecorded_transfer(COMMAND, {}, dstBuffer)",
    r".*": "unrecorded(COMMAND)",
}
# How a copy lays out the depth aspect, by its bits.
DEPTH_FORMATS = {"16": "D16_UNORM", "24": "X8_D24_UNORM_PACK32", "32": "D32_SFLOAT"}
# Parameters that choose which part of the state a command sets, rather than its value.
SELECTORS = re.compile(r"first.*|.*Count|pipelineBindPoint|faceMask|set")


def is_portable(item: Any) -> bool:
    return item.protect in (None, "VK_ENABLE_BETA_EXTENSIONS")


def is_flat(type: str) -> bool:
    """Whether a copy of the bytes is a whole copy, given an empty pNext chain."""
    struct = VULKAN.structs.get(type)
    if not struct:
        return type != "void"
    return all(member.name == "pNext" or (not member.pointer and is_flat(member.type)) for member in struct.members)


def state_body(command: Any) -> list[str]:
    """Keeps a copy of the arguments, so that the command can be repeated in later steps."""
    parameters = command.params[1:]
    arrays = [each for each in parameters if each.pointer or each.fixedSizeArray]
    mark_unrepeatable = f'recording.set_unrepeatable_state("{command.name}")'
    if command.returnType != "void" or not all(is_flat(each.type) for each in arrays):
        return [f"return {call(command, mark_unrepeatable)};"]
    lines = []
    for each in arrays:
        if getattr(VULKAN.structs.get(each.type), "sType", None):
            lines.append(
                f"if (is_extended({each.name}, {each.length or 1})) return {call(command, mark_unrepeatable)};"
            )
    key = [each.name for each in parameters if SELECTORS.fullmatch(each.name)]
    key += [f"{each.name} != nullptr" for each in arrays if each.optional]
    copies = "".join(f", {each.name} = copy_of({each.name}, {each.length or 1})" for each in arrays)
    values = [f"data_or_null({each.name})" if each in arrays else each.name for each in parameters]
    return [
        *lines,
        f'recording.set_state({{"{command.name}", {{{", ".join(f"uint64_t({part})" for part in key)}}}}},',
        f"    [={copies}](const Functions& next, VkCommandBuffer step) {{",
        f"        next.{command.name[2:]}({', '.join(['step', *values])});",
        "    });",
    ]


def call(command: Any, target: str) -> str:
    arguments = ", ".join([target, *(each.name for each in command.params[1:])])
    return f"recording.next.{command.name[2:]}({arguments})"


def body(command: Any) -> list[str]:
    name = command.name.removeprefix("vkCmd")
    if command.tasks == ["synchronization"] or HARMLESS.search(name):
        return [f"return {call(command, 'recording.plain()')};"]
    if command.tasks == ["state"] and command.renderPass.name != "INSIDE":
        return state_body(command)
    lines = []
    # What these open, such as a query, may hold dispatches, and must end in the command buffer in which it began.
    if "state" in command.tasks and command.renderPass.name == "BOTH" and name.startswith(("Begin", "End")):
        lines.append(f'recording.open_scope("{command.name}");' if name[0] == "B" else "recording.close_scope();")
    action = next(action for pattern, action in ACTIONS.items() if re.fullmatch(pattern, name))
    step = "recording." + action.replace("COMMAND", f'"{command.name}"')
    return [*lines, f"return {call(command, step)};"]


def feature_structures() -> list[str]:
    def strings(names: list[str]) -> str:
        return "{" + ", ".join(f'"{name}"' for name in names) + "}"

    core = [each.name for each in VULKAN.structs["VkPhysicalDeviceFeatures"].members]
    rows = [f"{{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, 0, {{}}, {strings(core)}}},"]
    for struct in VULKAN.structs.values():
        if "VkPhysicalDeviceFeatures2" in struct.extends and struct.protect is None:
            members = [each.name for each in struct.members if each.type == "VkBool32"]
            assert len(members) <= len(core), "the layer queries each in the room of the core features"
            version = struct.version.nameApi if struct.version else "NO_VERSION"
            rows.append(f"{{{struct.sType}, {version}, {strings(struct.extensions)}, {strings(members)}}},")
    return [
        "const std::vector<FeatureStructure>& feature_structures() {",
        "    static const auto& all = *new std::vector<FeatureStructure>{",
        *(f"        {row}" for row in rows),
        "    };",
        "    return all;",
        "}",
    ]


def planes(format: Any) -> list[str]:
    """A PlaneFormat for each plane or aspect."""
    name = format.name.removeprefix("VK_FORMAT_")
    if format.planes:
        parts = [(f"PLANE_{p.index}", p.compatible, p.widthDivisor, p.heightDivisor) for p in format.planes]
    elif found := re.fullmatch(r"(?:X8_)?(?:D(\d\d)_[A-Z]+)?_?(S8_UINT|PACK32)?", name):
        parts = [("DEPTH", f"VK_FORMAT_{DEPTH_FORMATS[found[1]]}", 1, 1)] if found[1] else []
        parts += [("STENCIL", "VK_FORMAT_S8_UINT", 1, 1)] if found[2] == "S8_UINT" else []
    else:
        parts = [("COLOR", format.name, 1, 1)]
    rows = []
    for aspect, plain, across, down in parts:
        size, (width, height, *_) = VULKAN.formats[plain].blockSize, VULKAN.formats[plain].blockExtent or (1, 1)
        own = f'"{plain.removeprefix("VK_FORMAT_")}", {size}, {{{width}, {height}}}'
        rows.append(f"{{VK_IMAGE_ASPECT_{aspect}_BIT, {own}, {{{across}, {down}}}}}")
    return rows


def format_table() -> list[str]:
    known = {each.name for each in VULKAN.enums["VkFormat"].fields if is_portable(each)}
    cases = [
        f"    case {name}: return {{{', '.join(planes(format))}}};"
        for name, format in VULKAN.formats.items()
        if name in known
    ]
    head = ["std::vector<PlaneFormat> planes_of(VkFormat format) {", "    switch (format) {"]
    return [*head, *cases, "    default: return {};", "    }", "}"]


def forwarded(commands: list[Any], aliases: list[Any]) -> str:
    lines = ['#include "command_buffer.h"', '#include "hooks.h"', "", "namespace {"]
    recorded = [command for command in commands if command.name.startswith("vkCmd")]
    for command in recorded:
        parameters = ", ".join(" ".join(each.cDeclaration.split()) for each in command.params)
        lines.append(f"{command.returnType} {command.name[2:]}({parameters}) {{")
        lines.append(f"    CommandBuffer& recording = CommandBuffer::of({command.params[0].name});")
        lines += [*(f"    {line}" for line in body(command)), "}"]
    lines += ["}", "", "PFN_vkVoidFunction forwarding_hook(std::string_view name) {"]
    lines += [f'    if (name == "{each.name}") return erase_type({each.name[2:]});' for each in recorded]
    lines += ["    return nullptr;", "}", "", "std::string_view main_name(std::string_view name) {"]
    lines += [f'    if (name == "{each.name}") return "{each.alias}";' for each in aliases]
    lines += ["    return name;", "}", "", "size_t structure_size(VkStructureType type) {", "    switch (type) {"]
    for name in VULKAN.structs["VkBufferCreateInfo"].extendedBy:
        if (struct := VULKAN.structs.get(name)) and is_portable(struct):
            lines.append(f"    case {struct.sType}: return sizeof({name});")
    lines += ["    default: return 0;", "    }", "}", "", *feature_structures(), "", *format_table(), ""]
    lines.append("Functions::Functions(VkDevice device, PFN_vkGetDeviceProcAddr find) {")
    for command in commands:
        # An extension's name is found only if it is enabled, but a newer core version's may be found regardless.
        for name in [*(each.name for each in aliases if each.alias == command.name), command.name]:
            member = command.name[2:]
            lines.append(f'    if (!{member}) {member} = reinterpret_cast<PFN_{command.name}>(find(device, "{name}"));')
    return "\n".join([*lines, "}", ""])


def functions(commands: list[Any]) -> str:
    lines = ["#pragma once", '#include "vulkan.h"', "", "struct Functions {"]
    lines.append("    Functions(VkDevice device, PFN_vkGetDeviceProcAddr find);")
    lines += [f"    PFN_{command.name} {command.name[2:]} = nullptr;" for command in commands]
    return "\n".join([*lines, "};", ""])


def main(folder: Path) -> None:
    every = [command for command in VULKAN.commands.values() if command.device and is_portable(command)]
    commands = [command for command in every if not command.alias]
    (folder / "functions.h").write_text(functions(commands))
    (folder / "forwarded.cpp").write_text(forwarded(commands, [command for command in every if command.alias]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
