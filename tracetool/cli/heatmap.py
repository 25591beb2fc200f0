"""A matrix's wrong elements, drawn in the terminal."""

import sys

from tracetool.cli.printing import say
from tracetool.verdict.sketch import Sketch

# Shade alone carries the meaning, so it survives a log file, and needs no colour vision.
_BLOCKS = ("· ", "░░", "▒▒", "▓▓", "██")
_ASCII = (". ", "--", "++", "**", "##")


def print_heat_map(sketch: Sketch, indent: str = "    ") -> None:
    shades = _BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII
    height, width = sketch.cell
    margin = len(str(sketch.rows - 1))
    ruler = "".join(str(cell * width).ljust(16) for cell in range(0, len(sketch.lines[0]), 8))
    say(f"{indent}{'':{margin}} {ruler}".rstrip())
    for number, line in enumerate(sketch.lines):
        say(f"{indent}{number * height:{margin}} " + "".join(shades[int(digit)] for digit in line).rstrip())
    key = f"{shades[4]} wrong"
    if sketch.cell != (1, 1):
        key = f"each cell is {height}x{width}: {shades[1]} up to a quarter wrong, {shades[4]} over three quarters"
    say(f"{indent}{sketch.rows}x{sketch.columns} elements; {key}")
