"""The options that change one thing about a trace."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from tracetool.cli.options import PATH, option_group

if TYPE_CHECKING:
    from tracetool.workflows.changes import Changes

change_options = option_group(
    click.option("--shader", type=PATH, help="Run this SPIR-V or GLSL file in place of the trace's shader."),
    click.option("--define", "defines", multiple=True, metavar="NAME=VALUE", help="A macro for a GLSL --shader."),
    click.option("--constant", "constants", multiple=True, metavar="ID=VALUE", help="Set a specialization constant."),
    click.option("--subgroup-size", type=click.Choice([1 << power for power in range(8)]), help="Run with this size."),
    click.option("--robust/--no-robust", default=None, help="Turn robust buffer access on, or off."),
)


def changes_from(values: Mapping[str, Any]) -> "Changes":
    from tracetool.trace.document import scalar
    from tracetool.workflows.changes import Changes, shader_file

    if values["defines"] and not values["shader"]:
        raise click.UsageError("--define goes with --shader")
    defines = {name: value or "1" for name, _, value in (each.partition("=") for each in values["defines"])}
    constants = {}
    for each in values["constants"]:
        id, _, value = (scalar(part.strip()) for part in each.partition("="))
        if type(id) is not int or value is None:
            raise click.UsageError(f"--constant takes an id and a value, as in 3=64, not {each!r}")
        constants[id] = value
    shader = shader_file(values["shader"], defines) if values["shader"] else None
    return Changes(shader, constants, values["subgroup_size"], values["robust"])
