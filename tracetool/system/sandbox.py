"""Linux's ways for a process to give up rights without root: Landlock, seccomp, capabilities and no_new_privs.

Each function says whether it took effect. They call the kernel through ctypes, since importing py-landlock and
pyseccomp adds 15 ms to every start of a driver, and the latter needs libseccomp on the machine.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_libc = ctypes.CDLL(None)

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1

# From linux/landlock.h. These system calls have the same numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _RULE_PATH_BENEATH = 1
_EXECUTE, WRITE_FILE, READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_REG, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_FILE_RIGHTS = _EXECUTE | WRITE_FILE | READ_FILE | _TRUNCATE
_SCOPES_SINCE, _SCOPE_SOCKETS_AND_SIGNALS = 6, 0b11
_ALL_THREADS_SINCE, _RESTRICT_ALL_THREADS = 8, 1 << 3

READ = _EXECUTE | READ_FILE | _READ_DIR
WRITE = WRITE_FILE | _TRUNCATE | _MAKE_DIR | _MAKE_REG
READ_WRITE = READ | WRITE | _REMOVE_DIR | _REMOVE_FILE | _REFER

SYSTEM_LIBRARIES = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64", "/etc/ld.so.cache"),
    *("/nix/store", "/gnu/store"),
)

# From linux/seccomp.h, linux/filter.h and linux/socket.h.
_SET_MODE_FILTER = _FILTER_ALL_THREADS = 1
# Without this flag, kernels before 5.16 slow a filtered process down with a mitigation for speculation.
_FILTER_ALLOW_SPECULATION = 4
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EACCES
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_X32_CALLS = 0x40000000
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 1, 5, 0xF

_MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# A number for each of those machines, or None where it has no such call.
_CALLS = {"seccomp": (317, 277), "socket": (41, 198), "socketpair": (53, 199)}
_DENIED_CALLS = {
    # Ways to a network or a local service. io_uring makes and connects sockets without these system calls.
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    # Other processes' memory and descriptors, and the user's keyrings.
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Changes to a file by its name, which Landlock does not cover (truncate: before Linux 6.2).
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
}


class Rule(NamedTuple):
    """Rights to a file, or to everything beneath a folder."""

    path: str
    rights: int


def _syscall(*arguments: int | bytes | None) -> int:
    return int(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def drop_privileges() -> bool:
    """Drops those of this thread and what it starts. Root keeps access to others' files, which Landlock bounds."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    held = ctypes.create_string_buffer(24)
    if _libc.capget(header, held) == 0:
        kept = struct.unpack_from("I", held)[0] & _CAP_DAC_OVERRIDE
        _libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
    return bool(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)


def landlock_version() -> int:
    """0 if the kernel has no Landlock."""
    return max(_syscall(_CREATE_RULESET, None, 0, _ASK_VERSION), 0)


def can_restrict_all_threads() -> bool:
    return landlock_version() >= _ALL_THREADS_SINCE


def restrict_files(rules: Iterable[Rule], *, all_threads: bool = False) -> bool:
    """Denies this thread, and what it starts, every file outside `rules`. It needs `drop_privileges` first.

    From Linux 6.12 on it also denies signals to other processes.
    """
    version = landlock_version()
    # Versions 2 and 3 each added a right. The next one, for ioctl, stays free on devices that may be opened.
    handled = (1 << 12 + min(version, 3)) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if version >= _SCOPES_SINCE else 0
    attributes = struct.pack("3Q", handled, 0, scopes)
    ruleset = _syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    if ruleset < 0:
        return False
    for path, rights in rules:
        with suppress(OSError):
            file = os.open(path, os.O_PATH)
            applicable = handled if stat.S_ISDIR(os.fstat(file).st_mode) else handled & _FILE_RIGHTS
            _syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights & applicable, file), 0)
            # A rule holds for an inode, and /proc makes a new one for a name that nobody keeps open.
            if not path.startswith("/proc/"):
                os.close(file)
    result = _syscall(_RESTRICT_SELF, ruleset, _RESTRICT_ALL_THREADS if all_threads else 0)
    os.close(ruleset)
    return result == 0


def restrict_system_calls(*, all_threads: bool = False) -> bool:
    """Denies the network and `_DENIED_CALLS`. It needs `drop_privileges` first.

    NVIDIA's libraries listen on Unix sockets of their own, so those can be made. They reach nobody without `connect`,
    except for datagram sockets, which are denied.
    """
    machine = os.uname().machine
    if machine not in _MACHINES or struct.calcsize("P") != 8:
        return False
    column = list(_MACHINES).index(machine)

    def step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)

    allow, deny = step(_RETURN, _ALLOW), step(_RETURN, _DENY)
    steps = [step(_LOAD, _ARCHITECTURE), step(_IF_EQUAL, _MACHINES[machine], skip_if_true=1), deny]
    steps += [step(_LOAD, _NUMBER), step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), deny]
    for numbers in _DENIED_CALLS.values():
        if number := numbers[column]:
            steps += [step(_IF_EQUAL, number, skip_if_false=1), deny]
    steps += [step(_IF_EQUAL, _CALLS["socket"][column], skip_if_true=2)]
    steps += [step(_IF_EQUAL, _CALLS["socketpair"][column], skip_if_true=1), allow]
    steps += [step(_LOAD, _FIRST_ARGUMENT), step(_IF_EQUAL, _AF_UNIX, skip_if_true=1), deny]
    steps += [step(_LOAD, _SECOND_ARGUMENT), step(_AND, _SOCK_TYPE_MASK)]
    steps += [step(_IF_EQUAL, _SOCK_STREAM, skip_if_true=2), step(_IF_EQUAL, _SOCK_SEQPACKET, skip_if_true=1)]
    steps += [deny, allow]

    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    threads = _FILTER_ALL_THREADS if all_threads else 0
    choices = (threads | _FILTER_ALLOW_SPECULATION, threads)  # Older kernels and gVisor refuse that flag.
    return any(_syscall(_CALLS["seccomp"][column], _SET_MODE_FILTER, flags, program) == 0 for flags in choices)
