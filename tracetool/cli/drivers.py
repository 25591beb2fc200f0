from pathlib import Path

import click

from tracetool.cli import options
from tracetool.cli.printing import byte_size, plural, print_json, print_table, say, warn


@click.group("drivers")
def command() -> None:
    """Keep driver versions side by side, without root. The system's driver is never touched.

    \b
    Examples:
      tracetool drivers install lavapipe@25.3.4..26.0.3
      tracetool drivers register mesa-main ~/mesa/build
    """


@command.command("list")
@click.option("--installed", is_flag=True, help="Only what is on this machine. Uses no network.")
@options.json_option
def list_command(installed: bool, as_json: bool) -> None:
    """List conda-forge's lavapipes, and the registered drivers."""
    from tracetool.workflows.drivers import list_drivers

    listing = list_drivers(installed_only=installed)
    for note in listing.notes:
        warn(note)
    if as_json:
        print_json(listing)
    else:
        rows = [(entry.device, entry.status, entry.manifest or "") for entry in listing.drivers]
        print_table([("driver", "status", "manifest" if any(row[2] for row in rows) else ""), *rows])


@command.command("install")
@click.argument("specs", metavar="DRIVER...", nargs=-1, required=True)
@options.json_option
def install_command(specs: tuple[str, ...], as_json: bool) -> None:
    """Fetch `lavapipe`, `lavapipe@VERSION` or a range `lavapipe@A..B`, and check that each starts.

    `radv@GPU` and `nvk@GPU`, as in radv@navi31 or nvk@ada, are Debian's builds over a DRM shim: they compile without
    their GPUs, and execute nothing. `+SUITE`, as in radv@navi31+trixie-backports, picks another suite than sid.
    """
    from tracetool.workflows.drivers import expand, install

    wanted, notes = expand(specs)
    for note in notes:
        warn(note)
    names = []
    for spec in wanted:
        names.append(install(spec))
        if not as_json:
            say(f"{names[-1]} is installed")
    if as_json:
        print_json({"installed": names})


@command.command("download")
@click.argument("specs", metavar="[PACKAGE]...", nargs=-1)
@options.output_option(required=True, metavar="FOLDER", help="Files are added to it.")
@click.option(
    "--platform",
    type=click.Choice(["linux-64", "linux-aarch64", "win-64", "osx-64", "osx-arm64"]),
    help="That of the other machine.  [default: this one's]",
)
@options.json_option
def download_command(specs: tuple[str, ...], output: Path, platform: str | None, as_json: bool) -> None:
    """Fetch drivers and tools as files, for a machine without a network.

    PACKAGE is `lavapipe@VERSION`, or a package as an error named it. The default is the pinned lavapipe, glslang and
    SPIRV-Tools. On the other machine, the folder goes into tracetool's cache, under the name `offline`.
    """
    from tracetool.workflows.drivers import download

    files = download(specs, platform, output)
    if as_json:
        print_json({"files": [str(file) for file in files]})
    else:
        say(f"{plural(len(files), 'file')} ({byte_size(sum(file.stat().st_size for file in files))}) in {output}")


@command.command("register")
@click.argument("name")
@click.argument("path", type=options.PATH)
@click.option("--env", "settings", metavar="NAME=VALUE", multiple=True, help="A variable that the driver needs.")
@click.option("--version", metavar="VERSION", help="Refuse to run unless the loaded driver reports this version.")
@click.option("--gpu", metavar="GPU", help="Compile for this GPU, such as navi31, over the DRM shim of the Mesa build.")
@click.option("--force", is_flag=True, help="Replace a driver of this name.")
@options.json_option
def register_command(
    name: str, path: Path, settings: tuple[str, ...], version: str | None, gpu: str | None, force: bool, as_json: bool
) -> None:
    """Give a driver of your own a name for --device and bisect.

    PATH is its ICD manifest, or a folder that holds one: a Mesa build, or an unpacked vendor driver.
    """
    from tracetool.workflows.drivers import register

    environment = {}
    for setting in settings:
        variable, equals, value = setting.partition("=")
        if not (variable and equals):
            raise click.BadParameter(f"{setting!r} is not NAME=VALUE", param_hint="--env")
        environment[variable] = value
    registration, loaded = register(name, path, environment, version=version, gpu=gpu, force=force)
    if as_json:
        print_json({"device": name, "manifest": registration.manifest, "loaded": loaded})
    else:
        say(f"{name} is {registration.manifest}: {loaded}")


@command.command("remove")
@click.argument("specs", metavar="DRIVER...", nargs=-1, required=True)
@options.json_option
def remove_command(specs: tuple[str, ...], as_json: bool) -> None:
    """Delete installed lavapipes, or forget registered drivers, whose files stay."""
    from tracetool.workflows.drivers import removable, remove

    names = removable(specs)
    for name in names:
        remove(name)
        if not as_json:
            say(f"{name} is removed")
    if as_json:
        print_json({"removed": names})
