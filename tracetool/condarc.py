"""The user's settings for conda and mamba, as far as they say how to reach a channel."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from tracetool import system
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass

_MERGED = ("custom_channels", "custom_multichannels", "mirrored_channels", "proxy_servers")


@dataclass(frozen=True)
class CondaSettings:
    locations: tuple[str, ...]
    """The channel's mirrors, in order, or else its name."""
    proxies: dict[str, str]
    """By scheme."""
    ssl_verify: bool | str
    """Or the file of the certificates to trust."""
    is_offline: bool


def read_settings(channel: str) -> CondaSettings:
    settings: dict[str, Any] = {name: {} for name in _MERGED}
    channels: list[object] = []
    for file in _files():
        content = _read(file)
        channels = [*_listed(content.get("channels")), *channels]
        for name, value in content.items():
            settings[name] = settings[name] | (value or {}) if name in _MERGED else value
    for name in ("channel_alias", "ssl_verify", "offline"):
        settings[name] = os.environ.get(f"CONDA_{name.upper()}") or settings.get(name)
    channels = [*os.environ.get("CONDA_CHANNELS", "").split(","), *channels]
    choices: tuple[Sequence[object], ...] = (
        _listed(settings["mirrored_channels"].get(channel)),
        _listed(settings["custom_multichannels"].get(channel)),
        [f"{str(base).rstrip('/')}/{channel}" for base in _listed(settings["custom_channels"].get(channel))],
        [each for each in map(str, channels) if "://" in each and each.rstrip("/").endswith(f"/{channel}")][:1],
        [f"{str(base).rstrip('/')}/{channel}" for base in _listed(settings["channel_alias"])],
        [channel],
    )
    verify = str(settings["ssl_verify"])
    is_file = verify.lower() not in ("none", "true", "yes", "on", "1", "truststore")
    return CondaSettings(
        locations=tuple(os.path.expandvars(str(each)) for each in next(filter(None, choices))),
        proxies={str(name): os.path.expandvars(str(url)) for name, url in settings["proxy_servers"].items() if url},
        ssl_verify=verify.lower() not in ("false", "no", "off", "0") and (not is_file or os.path.expanduser(verify)),
        is_offline=str(settings["offline"]).lower() in ("true", "yes", "on", "1"),
    )


def without_credentials(text: str) -> str:
    """An address may hold a password, or a token after /t/."""
    return re.sub(r"/t/[^/\s]+/", "/t/.../", re.sub(r"://[^/\s]*@", "://", text))


def _files() -> list[Path]:
    """The configuration files in conda's order, where a later file overrides an earlier one."""
    roots = [os.environ.get(name) for name in ("CONDA_ROOT", "MAMBA_ROOT_PREFIX")]
    if program := os.environ.get("CONDA_EXE"):
        roots.append(os.path.dirname(os.path.dirname(program)))
    own = os.environ.get("XDG_CONFIG_HOME")
    home = Path(os.path.expanduser("~"))
    folders = [*system.CONDA_FOLDERS, *roots, own and Path(own, "conda"), home / ".config/conda", home / ".conda"]

    def inside(folder: str | Path) -> list[Path]:
        return [Path(folder, ".condarc"), Path(folder, "condarc"), *sorted(Path(folder).glob("condarc.d/*.y*ml"))]

    files = [file for folder in filter(None, folders) for file in inside(folder)]
    files += [home / ".condarc", home / ".mambarc"]
    files += inside(prefix) if (prefix := os.environ.get("CONDA_PREFIX")) else []
    files += [Path(named) for name in ("CONDARC", "MAMBARC") if (named := os.environ.get(name))]
    return list(filter(os.path.isfile, files))


def _read(file: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        # YAML's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise TracetoolError(f"{file}{f':{mark.line + 1}' if mark else ''}: conda's settings are not YAML") from None
    if not isinstance(content, dict):
        raise TracetoolError(f"{file}: conda's settings must be a mapping")
    for name in _MERGED:
        if not isinstance(content.get(name) or {}, dict):
            raise TracetoolError(f"{file}: `{name}` must be a mapping")
    return content


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []
