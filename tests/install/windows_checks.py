"""Runs on Windows's Python, with nothing but tracetool installed: windows_checks.py FUNCTION"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import winreg
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue

from tracetool import system
from tracetool.built import BUILT
from tracetool.system import win32
from tracetool.system.layers import visible_layer
from tracetool.system.transport import Listener

MANIFEST = BUILT / "layer/manifest.json"
ACCESS_VIOLATION = 0xC0000005
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def command(function):
    return [sys.executable, __file__, function.__name__]


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


def create_instances_and_crash():
    """Does a loader's part, above a driver that fails."""
    word = ctypes.c_size_t
    layer = ctypes.CDLL(str(MANIFEST.parent / json.loads(MANIFEST.read_text())["layer"]["library_path"]))
    negotiation = (word * 6)(1, 0, 2)
    assert layer.vkNegotiateLoaderLayerInterfaceVersion(negotiation) == 0
    find_type = ctypes.CFUNCTYPE(word, word, ctypes.c_char_p)
    create_type = ctypes.CFUNCTYPE(ctypes.c_int, word, word, word)
    create_below = create_type(lambda *_: -9)
    find_below = find_type(lambda *_: ctypes.cast(create_below, ctypes.c_void_p).value)
    create = create_type(find_type(negotiation[3])(0, b"vkCreateInstance"))
    for _ in range(3):
        link = (word * 3)(0, ctypes.cast(find_below, ctypes.c_void_p).value)
        chain = (word * 4)(47, 0, 0, ctypes.addressof(link))  # VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO
        info = (word * 8)(1, ctypes.addressof(chain))
        assert create(ctypes.addressof(info), 0, 0) == -9
    ctypes.windll.kernel32.TerminateProcess(ctypes.c_void_p(-1), ctypes.c_uint(ACCESS_VIOLATION))


def messages_outlive_a_crash():
    name = f"tracetool-{os.getpid()}"
    with closing(Listener(name)) as listener:
        application = subprocess.Popen(
            command(create_instances_and_crash), env=os.environ | {"TRACETOOL_COLLECTOR": name}
        )
        assert system.cause_of_death(application.wait()) == "STATUS_ACCESS_VIOLATION"
        assert not system.may_be_from_outside(application.returncode)
        listener.stop()
        channels = list(iter(listener.accept, None))
    assert [each.stream.read() for each in channels] == [b"\x0b\0\0\0\0\0\0\0\x91\xd9\x08instance"] * 3
    assert (channels[0].process, channels[0].returncode(1)) == (application.pid, ACCESS_VIOLATION)


def khronos_registry(path=r"SOFTWARE\Khronos"):
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            keys, values, _ = winreg.QueryInfoKey(key)
            found = [path, *(winreg.EnumValue(key, index)[0] for index in range(values))]
            inner = [winreg.EnumKey(key, index) for index in range(keys)]
    except OSError:
        return []
    return found + [each for name in inner for each in khronos_registry(rf"{path}\{name}")]


def register_and_wait():
    with visible_layer(MANIFEST, {}):
        print(flush=True)
        sys.stdin.read()


def the_registry_is_left_clean():
    assert system.is_elevated()  # as Wine has every process
    before = khronos_registry()
    with visible_layer(MANIFEST, {}):
        (manifest,) = [Path(each) for each in khronos_registry() if each.endswith("manifest.json")]
        library = json.loads(manifest.read_bytes())["layer"]["library_path"]
        assert str(manifest).isascii() and Path(library).samefile(MANIFEST.with_name("libcapture_layer.dll"))
        other = subprocess.Popen(command(register_and_wait), **PIPES)
        other.stdout.readline()
    assert len([each for each in khronos_registry() if each.endswith("manifest.json")]) == 1
    other.kill()
    assert eventually(lambda: khronos_registry() == before)

    with_its_keeper = system.Job(command(register_and_wait), **PIPES)
    with_its_keeper.process.stdout.readline()
    with_its_keeper.kill()
    assert eventually(lambda: not with_its_keeper.resident_bytes())
    with visible_layer(MANIFEST, {}):
        pass
    assert khronos_registry() == before and not list(manifest.parents[1].glob("tracetool-*"))


def hold_memory():
    held = b"x" * (200 << 20)
    print(len(held), flush=True)
    time.sleep(600)


def start_another():
    subprocess.run(command(hold_memory), stdout=sys.stdout)


def a_job():
    """It has the children too, as a virtual environment's python.exe needs."""
    job = system.Job(command(start_another), **PIPES)
    job.process.stdout.readline()
    assert 200 << 20 < job.resident_bytes() < 400 << 20
    assert any("python312.dll" in each for each in system.loaded_libraries(job.process.pid))
    assert job.seconds_without_core() >= 0
    assert threading.get_native_id() in win32.thread_states([os.getpid()]).keys() - win32.thread_states(
        [job.process.pid]
    )
    job.kill()
    assert job.process.stdout.read() == b"" and system.may_be_from_outside(job.process.wait())


def removing_a_file_that_is_being_written():
    with tempfile.TemporaryDirectory() as folder:
        with open(system.open_for_writing(file := os.path.join(folder, "é")), "r+b", buffering=0) as stream:
            assert stream.write(b"\n") == os.stat(file).st_size == 1
            os.remove(file)
        assert os.listdir(folder) == []


def replacing_an_open_file():
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old é"), Path(folder, "new")
        old.write_text("old")
        new.write_text("new")
        with open(system.open_for_reading(str(old))) as reader:
            system.copy_access_rights(old, new)
            system.replace(new, old)
            assert (reader.read(), old.read_text()) == ("old", "new")
        assert os.listdir(folder) == [old.name]


def ctrl_c_ends_a_wait():
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with suppress(KeyboardInterrupt):
        system.take(SimpleQueue())


def asking():
    name, text, words = system.asking_script("candidate? ")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        for answer, status in ((b"0\n", 0), (b"1\n", 1), (b"", 1)):
            line = " ".join([*words, "temp_0.spv"])
            done = subprocess.run(line, shell=True, cwd=folder, input=answer, capture_output=True)
            assert (done.returncode, done.stderr.strip()) == (status, b"candidate? temp_0.spv"), done


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print(sys.argv[1], "passed")
