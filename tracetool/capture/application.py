"""Starts the application with the layer, passes signals on to it, and says how it ended."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from tracetool.built import BUILT
from tracetool.capture.settings import Interruption
from tracetool.errors import TracetoolError

LAYER_NAME = "VK_LAYER_TRACETOOL_capture"
LAYER_FOLDER = BUILT / "layer"

_DRIVER_LIBRARY = re.compile(r"/(libvulkan_\w+|libGLX_nvidia|amdvlk\d*|libvk_swiftshader)\.so")
_ENDING_SECONDS = 2.0
# These come from outside the process, so they say nothing about its driver.
_STOPPING_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGALRM", "SIGXCPU", "SIGXFSZ")


def layer_environment(base: Mapping[str, str], collector: str, folder: Path) -> dict[str, str]:
    if sys.platform != "linux":
        raise TracetoolError("capture works on Linux only; the other commands work here")
    if not (folder / "manifest.json").exists():
        raise TracetoolError(
            "this tracetool was built without its capture layer, for lack of a C++17 compiler; install one, such as "
            "g++, and then install tracetool again with `pip install --force-reinstall --no-cache-dir`"
        )
    environment = {**base, "TRACETOOL_COLLECTOR": collector}
    # The loader ignores the added path when the other is set. The first layer is nearest to the application.
    path = "VK_LAYER_PATH" if base.get("VK_LAYER_PATH") else "VK_ADD_LAYER_PATH"
    for name, value in ((path, str(folder)), ("VK_INSTANCE_LAYERS", LAYER_NAME)):
        environment[name] = os.pathsep.join(filter(None, [value, base.get(name)]))
    # ncnn loads a driver itself, past every layer, if one of these lists is a single name.
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        if base.get(name) and os.pathsep not in base[name]:
            environment[name] += os.pathsep
    return environment


class Application:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], stdout: int | None) -> None:
        try:
            self._process = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
        except OSError as error:
            raise TracetoolError(f"cannot start {command[0]}: {error.strerror}") from None
        self.has_ended = threading.Event()
        self.signals = 0
        """How many signals tracetool has received."""
        self.has_loaded_driver = False
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def status(self) -> int:
        code = self._process.returncode
        return 128 - code if code < 0 else code

    def kill(self) -> None:
        self._process.kill()

    def ending(self, process: int) -> Interruption | None:
        """Says how a process ended whose connection has closed. None if it exited with status 0."""
        if process != self._process.pid or not self.has_ended.wait(_ENDING_SECONDS):
            return Interruption("the process ended", "stopped")
        code = self._process.returncode
        if code and self.signals:
            return Interruption("the application was stopped", "stopped")
        if code < 0:
            name = next((each.name for each in signal.Signals if each == -code), "a signal")
            return Interruption(f"the application died of {name}", "stopped" if name in _STOPPING_SIGNALS else "crash")
        return Interruption(f"the application exited with status {code}", "stopped") if code else None

    def look_for_driver(self) -> None:
        """Notes whether a process has loaded a driver. If it never connects, it has bypassed the layer."""
        processes = [str(self._process.pid)]
        for process in processes:
            with suppress(OSError):
                maps = Path("/proc", process, "maps").read_text(errors="replace")
                self.has_loaded_driver |= bool(_DRIVER_LIBRARY.search(maps))
                for file in Path("/proc", process, "task").glob("*/children"):
                    processes += file.read_text().split()

    @contextmanager
    def passing_signals(self) -> Iterator[None]:
        """Forwards the signals that would end tracetool, so that it can finish the trace after the application."""
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        is_main = threading.current_thread() is threading.main_thread()
        handled = [number for number in numbers if is_main and signal.getsignal(number) != signal.SIG_IGN]
        previous = {number: signal.signal(number, self._pass_on) for number in handled}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _pass_on(self, number: int, _: FrameType | None) -> None:
        self.signals += 1
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            self._process.send_signal(number)

    def _wait(self) -> None:
        self._process.wait()
        self.has_ended.set()


def _is_in_foreground() -> bool:
    """Whether tracetool is in the terminal's foreground group, where Ctrl-C reaches the application too."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
