"""A program that lists a layer in Windows's registry until its stdin closes: layer_registration.py MANIFEST

An elevated process takes layers only from HKEY_LOCAL_MACHINE. This is a process of its own, so that the entry goes
even if tracetool is killed. If both are, the next registration removes it. The layer is an explicit one, so only
applications that name it load it.
"""

import json
import os
import re
import shutil
import sys
import winreg
from contextlib import suppress
from pathlib import Path

assert sys.platform == "win32"

_MACHINE = winreg.HKEY_LOCAL_MACHINE
_KEYS = (r"SOFTWARE\Khronos\Vulkan\ExplicitLayers", r"SOFTWARE\Khronos\Vulkan", r"SOFTWARE\Khronos")
# The loader misreads other characters than ASCII in the registry, so the entry names a copy of the manifest here.
_FOLDERS = Path(os.environ["SYSTEMROOT"], "Temp")
# The digit says how many of the keys were made for us, since the last registration to go must remove those.
_OURS = re.compile(re.escape(str(_FOLDERS)) + r"\\tracetool-layer-(\d)-\w+\\manifest\.json", re.IGNORECASE)


def _entries() -> list[re.Match[str]]:
    names: list[str] = []
    with suppress(OSError), winreg.OpenKey(_MACHINE, _KEYS[0]) as key:
        while True:
            names.append(winreg.EnumValue(key, len(names))[0])
    return [found for name in names if (found := _OURS.fullmatch(name))]


def _exists(name: str) -> bool:
    try:
        winreg.OpenKey(_MACHINE, name).Close()
    except FileNotFoundError:
        return False
    return True


def _remove_unused() -> None:
    for entry in _entries():
        folder = Path(entry[0]).parent
        with suppress(OSError):
            (folder / "in-use").unlink(missing_ok=True)  # Fails while its owner has it open.
            with winreg.OpenKey(_MACHINE, _KEYS[0], access=winreg.KEY_SET_VALUE) as key:
                winreg.DeleteValue(key, entry[0])
            shutil.rmtree(folder, ignore_errors=True)
            for name in _KEYS[: int(entry[1])]:
                with winreg.OpenKey(_MACHINE, name) as key:
                    is_empty = winreg.QueryInfoKey(key)[:2] == (0, 0)
                if is_empty:
                    winreg.DeleteKey(_MACHINE, name)


def main(manifest: Path) -> None:
    _remove_unused()
    content = json.loads(manifest.read_bytes())
    content["layer"]["library_path"] = os.path.abspath(manifest.parent / content["layer"]["library_path"])
    made = max([sum(not _exists(name) for name in _KEYS), *(int(entry[1]) for entry in _entries())])
    folder = _FOLDERS / f"tracetool-layer-{made}-{os.urandom(8).hex()}"
    folder.mkdir(0o700)
    try:
        with open(folder / "in-use", "wb"):
            (folder / "manifest.json").write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
            with winreg.CreateKeyEx(_MACHINE, _KEYS[0]) as key:
                winreg.SetValueEx(key, str(folder / "manifest.json"), 0, winreg.REG_DWORD, 0)
            print("registered", flush=True)
            sys.stdin.buffer.read()
    finally:
        _remove_unused()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
