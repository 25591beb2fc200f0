"""The user's own drivers, by name. They are settings, so clearing the cache does not lose them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass

_NAME = re.compile(r"[A-Za-z][\w.+@-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Registration:
    manifest: str
    environment: Mapping[str, str]
    version: str | None = None
    """What the loaded driver must report."""


def file_of(name: str) -> Path:
    import platformdirs

    return platformdirs.user_config_path("tracetool") / "drivers" / f"{name}.json"


def is_name(name: str) -> bool:
    """Whether `--device` and `bisect` would take this for nothing else."""
    is_taken = name.lower().partition("@")[0] in ("lavapipe", "reference") or name.lower().endswith(".json")
    return bool(_NAME.fullmatch(name)) and ".." not in name and not is_taken


def names() -> list[str]:
    return sorted(file.stem for file in file_of("any").parent.glob("*.json") if is_name(file.stem))


def find(name: str) -> Registration | None:
    if name not in names():
        return None
    import msgspec

    try:
        return msgspec.json.decode(file_of(name).read_bytes(), type=Registration)
    except (OSError, ValueError) as error:
        raise TracetoolError(f"cannot read {file_of(name)}: {error}; `tracetool drivers remove` drops it") from None


def save(name: str, registration: Registration) -> None:
    from tracetool.output import atomic_file

    with atomic_file(file_of(name)) as staged:
        staged.write_text(json.dumps(vars(registration), indent=2) + "\n")
