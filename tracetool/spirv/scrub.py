"""Removing the folders of the author's machine from a shader's debug information."""

import re
from collections.abc import Callable

from tracetool.spirv import binary
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module

# The operand at which each instruction's text starts.
_TEXT_AT = {
    "OpString": 0,
    "OpSourceExtension": 0,
    "OpModuleProcessed": 0,
    "OpName": 1,
    "OpMemberName": 2,
    "OpSource": 3,
}
# An instruction holds less than 256 KiB, and a character takes at most 4 bytes.
_CHARACTERS_PER_INSTRUCTION = 65000

_ROOT = r"(?:file://)?(?:/|~\w*/|(?:\.\.[/\\]+)+|[A-Za-z]:[/\\]+|\\\\+)(?=[\w.])"
# A path has spaces in it only where its end is clear: it is all of the text, or it is quoted.
_PATH = re.compile(
    rf"""\A{_ROOT}[^\n"]*\Z
    | (?<=") {_ROOT}[^\n"]* (?=")
    | (?<=') {_ROOT}[^\n']* (?=')
    | (?: (?<![\w.*/\\)\]]) | (?<=-[A-Za-z]) ) {_ROOT} [\w.+@~-]+ (?:[/\\]+[\w.+@~-]+)+""",
    re.VERBOSE,
)


def scrub_text(text: str) -> str:
    """Each path that leads out of the current folder is cut down to its file's name."""

    def shorten(path: re.Match[str]) -> str:
        # A last part without an extension may be a folder, and so a user's name.
        *folders, name = re.split(r"[/\\]+", path[0])
        is_file = re.fullmatch(r"[^.].*\.\w+", name) and folders[-1].lower() not in ("home", "users")
        return name if is_file else "..."

    return _PATH.sub(shorten, text)


def scrub(module: Module, clean: Callable[[str], str] = scrub_text) -> Module:
    """The same shader, with `clean` applied to its names and sources. The very module if that changes nothing."""
    scrubbed: list[Instruction] = []
    preamble = module.preamble
    at = 0
    while at < len(preamble):
        end = at + 1
        while end < len(preamble) and preamble[end].op == "OpSourceContinued":
            end += 1
        scrubbed += _scrubbed(clean, *preamble[at:end])
        at = end
    if tuple(scrubbed) == preamble:
        return module
    return Module(module.header, (*scrubbed, *module.instructions[len(preamble) :]))


def _scrubbed(clean: Callable[[str], str], first: Instruction, *continuations: Instruction) -> list[Instruction]:
    start = _TEXT_AT.get(first.op)
    if start is None or start >= len(first.operands):
        return [first, *continuations]
    text = first.string(start) + "".join(each.string() for each in continuations)
    cleaned = clean(text)
    if cleaned == text:
        return [first, *continuations]
    size = _CHARACTERS_PER_INSTRUCTION if first.op == "OpSource" else len(cleaned) + 1
    parts = [binary.encode_string(cleaned[at : at + size]) for at in range(0, len(cleaned) or 1, size)]
    rest = [Instruction("OpSourceContinued", operands=part) for part in parts[1:]]
    return [first._replace(operands=first.operands[:start] + parts[0]), *rest]
