from typing import TYPE_CHECKING

import click

from tracetool.cli import options
from tracetool.cli.printing import print_json, say

if TYPE_CHECKING:
    from tracetool.devices.base import DeviceInfo


@click.command("devices")
@click.option("--device", metavar="DEVICE", help="Only this device or driver, such as `lavapipe`.")
@options.json_option
def command(device: str | None, as_json: bool) -> None:
    """List devices, with their drivers, subgroup sizes and matrix shapes.

    \b
    Example:
      tracetool devices --device lavapipe
    """
    import msgspec

    from tracetool.devices.select import list_devices

    found = list_devices(device)
    spellings = [device or str(index) for index in range(len(found))]
    if as_json:
        entries = [{"device": name, **msgspec.to_builtins(info)} for name, info in zip(spellings, found, strict=True)]
        print_json({"devices": entries})
        return
    for spelling, info in zip(spellings, found, strict=True):
        _print_device(spelling, info)
    if not found:
        say("This machine has no Vulkan device. `--device lavapipe` and `--device reference` need none.")


def _print_device(spelling: str, info: "DeviceInfo") -> None:
    say(f"{spelling}: {info.name} ({info.kind})", "cyan")
    say(
        f"  driver         {info.driver} {info.driver_version}"
        + f", Vulkan {info.api_version}" * bool(info.api_version)
    )
    others = f" (a pipeline may ask for {', '.join(map(str, info.subgroup_sizes))})" * (len(info.subgroup_sizes) > 1)
    say(f"  subgroup size  {info.subgroup_size}{others}")
    for index, product in enumerate(info.products or ["any" if info.kind == "reference" else "none"]):
        say(f"  {'M×N×K' if index == 0 else '':13}  {product}")
    for index, product in enumerate(info.flexible_products):
        say(f"  {'multiples of' if index == 0 else '':13}  {product}")
    if info.problem:
        say(f"  problem        {info.problem}", "yellow")
