"""Starts the application with the layer, passes signals on to it, and says how it ended."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from tracetool import system
from tracetool.built import BUILT
from tracetool.capture.settings import Interruption
from tracetool.errors import TracetoolError
from tracetool.system.layers import visible_layer
from tracetool.system.transport import Channel

LAYER_NAME = "VK_LAYER_TRACETOOL_capture"
LAYER_FOLDER = BUILT / "layer"

_DRIVER_LIBRARY = re.compile(
    r"/(libvulkan_\w+|libGLX_nvidia|amdvlk\d*|libvk_swiftshader)\.so"
    r"|\\(vulkan_lvp|vulkan_dzn|nvoglv64|amdvlk64|igvk64|vk_swiftshader)\.dll"
)
_ENDING_SECONDS = 2.0


def check_layer(folder: Path) -> None:
    if not system.CAN_CAPTURE:
        raise TracetoolError("capture works on Linux and Windows only; the other commands work here")
    if not (folder / "manifest.json").exists():
        raise TracetoolError(
            "this tracetool was built without its capture layer, for lack of a C++17 compiler; install it from a "
            "wheel, or install a compiler and then tracetool again with `pip install --force-reinstall --no-cache-dir`"
        )


@contextmanager
def layer_environment(base: Mapping[str, str], collector: str, folder: Path) -> Iterator[dict[str, str]]:
    environment = {**base, "TRACETOOL_COLLECTOR": collector}
    # The first layer is nearest to the application.
    environment["VK_INSTANCE_LAYERS"] = os.pathsep.join(filter(None, [LAYER_NAME, base.get("VK_INSTANCE_LAYERS")]))
    # ncnn loads a driver itself, past every layer, if one of these lists is a single name.
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        if base.get(name) and os.pathsep not in base[name]:
            environment[name] += os.pathsep
    with visible_layer(folder / "manifest.json", base) as variables:
        yield environment | variables


class Application:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], stdout: int | None) -> None:
        try:
            words = system.resolved_command(command, environment.get("PATH"))
            self._process = subprocess.Popen(words, env=environment, stdout=stdout, close_fds=False)
        except OSError as error:
            raise TracetoolError(f"cannot start {command[0]}: {error.strerror}") from None
        self.has_ended = threading.Event()
        self.signals = 0
        """How many signals tracetool has received."""
        self.has_loaded_driver = False
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def status(self) -> int:
        return system.shell_status(self._process.returncode)

    @property
    def has_died(self) -> bool:
        """Whether a signal or an exception ended it. A shell that ran it passes a signal on as a status past 128."""
        return self.status > 128 or bool(system.cause_of_death(self._process.returncode))

    def kill(self) -> None:
        self._process.kill()

    def ending(self, channel: Channel) -> Interruption | None:
        """Says how a process ended whose connection has closed. None if it exited with status 0."""
        code = channel.returncode(_ENDING_SECONDS)
        if channel.process == self._process.pid and self.has_ended.wait(_ENDING_SECONDS):
            code = self._process.returncode
        if code is None:
            return Interruption("the process ended", "stopped")
        if code and self.signals:
            return Interruption("the application was stopped", "stopped")
        if cause := system.cause_of_death(code):
            is_stopped = system.may_be_from_outside(code)
            return Interruption(f"the application died of {cause}", "stopped" if is_stopped else "crash")
        return Interruption(f"the application exited with status {code}", "stopped") if code else None

    def look_for_driver(self) -> None:
        """Notes whether a process has loaded a driver. If it never connects, it has bypassed the layer."""
        self.has_loaded_driver |= any(map(_DRIVER_LIBRARY.search, system.loaded_libraries(self._process.pid)))

    @contextmanager
    def passing_signals(self) -> Iterator[None]:
        """Forwards the signals that would end tracetool, so that it can finish the trace after the application."""
        numbers = system.ENDING_SIGNALS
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
        system.pass_signal(self._process, number)

    def _wait(self) -> None:
        self._process.wait()
        self.has_ended.set()
