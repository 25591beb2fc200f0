"""Builds the sdist, and from it a wheel for each target: wheels.py [-o FOLDER] [TARGET...]

The compilers come from conda-forge, into tracetool's cache. They run on x86-64 Linux.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from build.env import DefaultIsolatedEnv

from build import ProjectBuilder
from tracetool import conda, toolchain

ROOT = Path(__file__).parent.parent
GCC = "15.2.0"
GLIBC = "2.17"


@dataclass(frozen=True)
class Target:
    conda_platform: str
    triple: str
    system: str
    tag: str

    def programs(self) -> str:
        """The start of the path of its compiler and its other programs."""
        specs = [f"gxx_impl_{self.conda_platform}={GCC}"]
        if self.system == "Linux":
            specs.append(f"sysroot_{self.conda_platform}={GLIBC}")
        return str(toolchain.install(" ".join(specs), partial(conda.install, specs)) / "bin" / self.triple)


_MANYLINUX = f"manylinux_{GLIBC.replace('.', '_')}"
TARGETS = {
    "x86_64": Target("linux-64", "x86_64-conda-linux-gnu", "Linux", f"{_MANYLINUX}_x86_64"),
    "aarch64": Target("linux-aarch64", "aarch64-conda-linux-gnu", "Linux", f"{_MANYLINUX}_aarch64"),
    "win_amd64": Target("win-64", "x86_64-w64-mingw32", "Windows", "win_amd64"),
}


def run_quietly(command, cwd=None, extra_environ=None) -> str:
    environment = os.environ | dict(extra_environ or {})
    done = subprocess.run(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout)
    return done.stdout


def build_wheel(builder: ProjectBuilder, scratch: Path, target: Target) -> Path:
    programs, folder = target.programs(), scratch / target.tag
    # conda-forge's own specs would write the compiler's folder into the library, as a place to search.
    folder.mkdir()
    (folder / "specs").write_text(run_quietly([f"{programs}-g++", "-dumpspecs"]))
    settings = {
        "cmake.define.CMAKE_MODULE_LINKER_FLAGS": f'"-specs={folder / "specs"}"' if target.system == "Linux" else "",
        "build-dir": str(folder / "build"),
        "cmake.define.CMAKE_SYSTEM_NAME": target.system,
        "cmake.define.CMAKE_CXX_COMPILER": f"{programs}-g++",
        "cmake.define.CMAKE_STRIP": f"{programs}-strip",
        "cmake.define.CMAKE_CXX_FLAGS": "-Werror",
    }
    built = builder.build("wheel", folder, settings)
    run_quietly([sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", target.tag, built])
    wheel = next(folder.glob("*.whl"))
    if target.system == "Linux":
        check_manylinux(wheel, target.tag)
    return wheel


def check_manylinux(wheel: Path, tag: str) -> None:
    report = run_quietly([sys.executable, "-m", "auditwheel", "show", wheel])
    if f'is consistent with the following platform tag: "{tag}"' not in " ".join(report.split()):
        raise SystemExit(report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(TARGETS)}; all by default")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    targets = [TARGETS[name] for name in arguments.targets or TARGETS]

    with tempfile.TemporaryDirectory() as name, DefaultIsolatedEnv() as environment, ThreadPoolExecutor() as threads:
        scratch = Path(name)
        builder = ProjectBuilder.from_isolated_env(environment, ROOT, run_quietly)
        environment.install(builder.build_system_requires)
        environment.install(builder.get_requires_for_build("wheel"))
        print(sdist := builder.build("sdist", arguments.output))
        with tarfile.open(sdist) as archive:
            archive.extractall(scratch / "source", filter="data")
        builder = ProjectBuilder.from_isolated_env(environment, next((scratch / "source").iterdir()), run_quietly)
        for wheel in threads.map(partial(build_wheel, builder, scratch), targets):
            print(shutil.move(wheel, arguments.output / wheel.name))


if __name__ == "__main__":
    main()
