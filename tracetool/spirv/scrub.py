"""Removes the folders of the author's machine from text, and from a shader's debug information."""

import re
from collections.abc import Callable

from tracetool.spirv import binary, grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.lines import file_name, source_files
from tracetool.spirv.module import Module

_TEXT_OPERANDS = {
    "OpString": "string_",
    "OpSourceExtension": "extension",
    "OpModuleProcessed": "process",
    "OpName": "name",
    "OpMemberName": "name",
    "OpSource": "source",
}
# An instruction holds less than 256 KiB, and a character takes at most 4 bytes.
_CHARACTERS_PER_INSTRUCTION = 65000

_LETTER = r"""(?:[^/\\\n"':*?<>|]|(?<=\w)'(?=\w))"""
_FOLDER = rf"(?:{_LETTER}{{1,255}}+(?<! )[/\\]++)"
# A label such as `layer/q.weight` names a tensor.
_FILE = rf"(?:{_LETTER}{{1,255}}?\.(?!weight|bias)[A-Za-z]\w*+(?![./\\]*\w))"
# In code, `a /b + c/d` is arithmetic, so after a bare slash the first folder must be plain words.
_ROOT = r"""(?: (?:file://)? /(?=[\w.+@~-]++(?:[ ]\w[\w.-]*+)*+[/\\]) | \A/(?=\w)
    | (?: ~\w*/ | (?:\.\.[/\\]+)+ | (?:file:///)?[A-Za-z]:[/\\]+ | \\\\+ ) (?=[^\s/\\]) )"""
_ROOTED = re.compile(
    rf"""(?: (?<![\w.*/\\)\]]) | (?<=-[A-Za-z]) ) {_ROOT}
    (?: (?![^/\\\n]{{0,255}}?[ ]-[A-Za-z]) {_FOLDER.replace(" ", "[ ]")} )*+
    (?: (?![^./\\\n]{{0,255}}?[ ]-[A-Za-z]) {_FILE} | (?:(?![ ]-[A-Za-z]){_LETTER})*+ )""",
    re.VERBOSE,
)
# Nothing tells where a relative path with spaces starts, so the words before it go too.
_RELATIVE = re.compile(rf"""(?:^|(?<=["<>|*?])|(?<=:)(?!/)|(?<=')(?<!\w'))( *+){_FOLDER}++(?={_FILE})""", re.MULTILINE)
_DIRECTIVE = re.compile(r"""(#[ \t]*(?:line[ \t]+\d+|include)[ \t]*["<])[^\n">]*[/\\]""")
_PROSE_IN_CODE = re.compile(r"""(?<=//)(?<!://)[^\n]+|(?<=/\*).*?(?:\*/|\Z)|"[^"\n]*\"""", re.DOTALL)


def scrub_text(text: str) -> str:
    """Cuts each path in a label or a message down to its file's name."""
    if "/" not in text and "\\" not in text:
        return text
    return _RELATIVE.sub(r"\1", _ROOTED.sub(_without_folders, text))


def scrub_source(text: str) -> str:
    """Like `scrub_text`, for source code, where `a/b.x` is a division."""
    text = _ROOTED.sub(_without_folders, _DIRECTIVE.sub(r"\1", text))
    return _PROSE_IN_CODE.sub(lambda prose: scrub_text(prose[0]), text)


def _without_folders(path: re.Match[str]) -> str:
    # A last part without an extension may be a folder, and so a user's name.
    *folders, name = re.split(r"[/\\]+", path[0])
    is_file = re.fullmatch(r"[^.].*\.\w+", name) and folders[-1].lower() not in ("home", "users")
    return name if is_file else "..."


def scrub(module: Module) -> Module:
    """The same shader without folders in its debug information. The very module if it has none."""
    scrubbed: list[Instruction] = []
    preamble, files = module.preamble, _file_ids(module)
    at = 0
    while at < len(preamble):
        end = at + 1
        while end < len(preamble) and preamble[end].op == "OpSourceContinued":
            end += 1
        scrubbed += _scrubbed(_scrub_file if preamble[at].id in files else _scrub_any, *preamble[at:end])
        at = end
    if tuple(scrubbed) == preamble:
        return module
    return Module(module.header, (*scrubbed, *module.instructions[len(preamble) :]))


def _scrub_file(path: str) -> str:
    return file_name(scrub_text(path))


def _scrub_any(text: str) -> str:
    return scrub_source(text) if "\n" in text else scrub_text(text)


def _file_ids(module: Module) -> set[int]:
    """The OpStrings that name source files."""
    if not any(module.declared("OpString")):
        return set()
    return {*source_files(module), *(each.file for each in module.instructions if each.op == "OpLine")}


def _scrubbed(clean: Callable[[str], str], first: Instruction, *continuations: Instruction) -> list[Instruction]:
    operand = _TEXT_OPERANDS.get(first.op)
    if operand is None or getattr(first, operand) is None:
        return [first, *continuations]
    text = getattr(first, operand) + "".join(each.string() for each in continuations)
    cleaned = clean(text)
    if cleaned == text:
        return [first, *continuations]
    size = _CHARACTERS_PER_INSTRUCTION if first.op == "OpSource" else len(cleaned) + 1
    parts = [binary.encode_string(cleaned[at : at + size]) for at in range(0, len(cleaned) or 1, size)]
    rest = [Instruction("OpSourceContinued", operands=part) for part in parts[1:]]
    start = grammar.operand_start(first.op, first.operands, operand)
    return [first._replace(operands=first.operands[:start] + parts[0]), *rest]
