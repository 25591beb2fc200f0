"""Outputs appear whole or not at all, and replace only what the user asked to replace."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tracetool import system
from tracetool.errors import TracetoolError

_WAY_OUT = "remove it yourself, or choose another name"

_inputs: set[tuple[int, int]] | None = None
"""The device and inode of each file that the running command has read, which hold through any link or spelling."""


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this, no output replaces a file that was given to `note_input`. Opening a trace notes its files."""
    global _inputs
    outer, _inputs = _inputs, set()
    try:
        yield
    finally:
        _inputs = outer


def note_input(file: Path | os.stat_result) -> None:
    if _inputs is not None:
        _inputs.add(_identity(file.stat() if isinstance(file, Path) else file))


def check_not_source(path: str | os.PathLike[str], source: Path | None) -> None:
    """Refuses an output that is or holds `source`, the folder or zip of the trace that it is made from."""
    target = Path(path).parent if Path(path).name == "trace.yaml" else Path(path)
    if source and source.exists() and target.exists() and any(map(target.samefile, (source, *source.parents))):
        raise TracetoolError(f"{source} is an input of this command, so it is not replaced; choose another output")


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def check_target(
    path: Path,
    force: bool,
    ours: Sequence[str] = (),
    recognise: Callable[[Path], bool] | None = None,
    derived: Sequence[str] = (),
) -> None:
    """Refuse a target that is taken. Even `force` replaces only an earlier output, and never an input.

    `ours` has the patterns of the files in an output that is a folder. `recognise` tells an output by its content.
    Without it, each file must be one that `staged_output` wrote, or one that users build from those: `derived`.
    """
    if not os.path.lexists(path):
        return
    is_folder = path.is_dir()
    if not (force or (ours and is_folder and not any(path.iterdir()))):
        raise TracetoolError(f"{path} exists; choose another name, or replace it with --force")
    if is_folder and not ours:
        raise TracetoolError(f"{path} is a folder; name a file")
    if is_folder and (os.path.ismount(path.resolve()) or path.samefile(os.curdir)):
        raise TracetoolError(f"{path} is the current folder or a mount point, which cannot be replaced; name one in it")
    files = []
    for file in _files(path):
        if is_folder and not _matches(file.relative_to(path), (*ours, *derived)):
            raise TracetoolError(
                f"{path} is not replaced, since it holds other files, such as {file.relative_to(path)}"
            )
        if not file.is_file():
            raise TracetoolError(f"{file} is not a regular file, so it is not replaced")
        if _inputs and _identity(file.stat()) in _inputs:
            raise TracetoolError(f"{file} is an input of this command, so it is not replaced; choose another output")
        if file.stat().st_size:  # An empty file, as from mktemp, holds nothing to lose.
            files.append(file)
    if not files or (recognise and recognise(path)):
        return
    if recognise or (ours and not is_folder):
        raise TracetoolError(f"{path} is not an earlier output of this kind, so it is not replaced; {_WAY_OUT}")
    _check_provenance([each for each in files if not _matches(each.relative_to(path), derived)] or files)


def _check_provenance(files: list[Path]) -> None:
    from tracetool.provenance import is_remembered

    for file in files:
        if not is_remembered(file):
            raise TracetoolError(f"{file} is not as tracetool wrote it here, so it is not replaced; {_WAY_OUT}")


def _matches(name: Path, patterns: Sequence[str]) -> bool:
    return any(len(name.parts) == pattern.count("/") + 1 and name.match(pattern) for pattern in patterns)


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
    elif path.exists():
        yield path


def staging_path(path: Path) -> Path:
    """A free name beside `path`, so on the same file system."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{path.name[:100]}.partial-{os.urandom(4).hex()}")


def hidden_path(path: Path) -> Path:
    """A free name beside `path` for something that nobody should take for an output."""
    return staging_path(path).with_name(f".tracetool-{os.urandom(4).hex()}")


def make_staging_folder(folder: Path, target: Path) -> None:
    """What will replace a private output is private while it is made."""
    is_private = target.exists() and not target.stat().st_mode & stat.S_IROTH
    folder.mkdir(0o700 if is_private else 0o777)


def move_into_place(staged: Path, path: Path) -> None:
    path = path.resolve()
    if path.exists():
        _copy_permissions(path, staged)
    if not path.exists() or not (path.is_dir() or staged.is_dir()):
        system.replace(staged, path)
        return
    old = hidden_path(path)
    system.replace(path, old)
    system.replace(staged, path)
    remove(old)


def _copy_permissions(old: Path, new: Path) -> None:
    if old.is_dir() != new.is_dir():
        # Whoever could read the one can read the other.
        readable = old.stat().st_mode & 0o666
        new.chmod(readable | (readable & 0o444) >> 2 if new.is_dir() else readable)
        return
    for inner in new.iterdir() if new.is_dir() else ():
        if (old / inner.name).exists():
            _copy_permissions(old / inner.name, inner)
    system.copy_access_rights(old, new)


def remove(path: Path) -> None:
    """A folder is renamed first, so that a kill leaves no half of it under its name."""
    if path.is_dir() and not path.is_symlink():
        system.replace(path, hidden := hidden_path(path))
        for folder, _, _ in os.walk(hidden):
            if not os.access(folder, os.W_OK):
                os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(hidden)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Gives a name at which to make a file that then replaces `path`, whatever that is. For caches and journals."""
    staged = staging_path(path)
    try:
        yield staged
        move_into_place(staged, path)
    finally:
        remove(staged)


@contextmanager
def staged_output(
    path: Path,
    force: bool,
    ours: Sequence[str] = (),
    recognise: Callable[[Path], bool] | None = None,
    derived: Sequence[str] = (),
) -> Iterator[Path]:
    """Gives a name at which to make a file or a folder, which becomes `path` if the block succeeds."""
    from tracetool.provenance import remember

    check_target(path, force, ours, recognise, derived)
    with atomic_file(path) as staged:
        yield staged
        check_target(path, force, ours, recognise, derived)
        for file in () if recognise else _files(staged):
            remember(file)
