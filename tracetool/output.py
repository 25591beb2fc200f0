"""Outputs appear whole or not at all, and replace only what the user asked to replace."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tracetool.errors import TracetoolError


def check_target(path: Path, force: bool, ours: Sequence[str] = ()) -> None:
    """Refuse a target that is taken.

    Even with `force`, a folder is replaced only if each file in it matches a pattern in `ours`, so that a slip such
    as `-o . --force` costs nothing.
    """
    if not os.path.lexists(path):
        return
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    if not (force or (ours and is_empty_folder)):
        raise TracetoolError(f"{path} exists; choose another name, or replace it with --force")
    if not path.is_dir():
        if path.exists() and not path.is_file():
            raise TracetoolError(f"{path} is not a regular file, so it is not replaced")
        return
    if not ours:
        raise TracetoolError(f"{path} is a folder; name a file")
    for file in path.rglob("*"):
        inner = file.relative_to(path)
        if not file.is_dir() and not any(inner.match(one) and len(inner.parts) == one.count("/") + 1 for one in ours):
            raise TracetoolError(f"{path} is not replaced, since it holds other files, such as {inner}")
    if os.path.ismount(path.resolve()) or path.samefile(os.curdir):
        raise TracetoolError(f"{path} is the current folder or a mount point, which cannot be replaced; name one in it")


def staging_path(path: Path) -> Path:
    """A free name beside `path`, so on the same file system."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{path.name[:100]}.partial-{os.urandom(4).hex()}")


def move_into_place(staged: Path, path: Path) -> None:
    path = path.resolve()
    if not path.exists() or not (path.is_dir() or staged.is_dir()):
        os.replace(staged, path)
        return
    old = staging_path(path)
    os.rename(path, old)
    os.rename(staged, path)
    remove(old)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged_output(path: Path, force: bool, ours: Sequence[str] = ()) -> Iterator[Path]:
    """Gives a name at which to make a file or a folder, which becomes `path` if the block succeeds."""
    check_target(path, force, ours)
    staged = staging_path(path)
    try:
        yield staged
        check_target(path, force, ours)
        move_into_place(staged, path)
    finally:
        remove(staged)
