"""Driver versions as people write them, and as drivers report them."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass

if TYPE_CHECKING:
    from tracetool.devices.base import DeviceInfo

_VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
_RANGE = re.compile(rf"(?:(?P<family>[\w.+-]+)@)?(?P<first>{_VERSION})?\.\.(?:(?P=family)@)?(?P<last>{_VERSION})?")


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def is_version(text: str) -> bool:
    return bool(re.fullmatch(_VERSION, text))


def version_in(reported: str) -> str:
    """The first dotted number, which is the driver's own in "Mesa 25.3.5 (LLVM 21.1.8)". Empty if there is none."""
    found = re.search(rf"[0-9]{{1,9}}\.{_VERSION}", reported)
    return found[0] if found else ""


def has_version(reported: str, wanted: str) -> bool:
    """`580` and `580.65` fit "580.65.06". Anything but a number, such as `git-1a2b3c`, is looked for as text."""
    if not is_version(wanted):
        return _has_word(reported, wanted)
    version = version_in(reported)
    return bool(version) and numbers(version)[: len(numbers(wanted))] == numbers(wanted)


@dataclass(frozen=True)
class VersionRange:
    """`lavapipe@25.3.4..26.0.3`, with both ends included. An end may be left out, or be as short as `26.1`."""

    family: str
    first: tuple[int, ...]
    last: tuple[int, ...]

    @staticmethod
    def parse(text: str) -> "VersionRange | None":
        found = _RANGE.fullmatch(text)
        if not found:
            return None
        first, last = (numbers(end) if end else () for end in found.group("first", "last"))
        if first[: len(last)] > last:
            raise TracetoolError(f"{text}: put the older version first")
        return VersionRange(found["family"] or "", first, last)

    def pick(self, versions: Iterable[str]) -> list[str]:
        """The versions in the range, oldest first, as `family@version`."""
        inside = [
            version
            for version in set(filter(is_version, versions))
            if self.first <= numbers(version) and numbers(version)[: len(self.last)] <= self.last
        ]
        return [f"{self.family}@{version}".removeprefix("@") for version in sorted(inside, key=numbers)]


def is_called(wanted: str, spec: str | None, info: "DeviceInfo") -> bool:
    """Whether `wanted` fits a device that was opened as `spec`.

    It may be that very `spec`, words of the device's or the driver's name, a version or a range, or `NAME@` and either.
    """
    if wanted == spec:
        return True
    alias = "lavapipe" if info.driver == "llvmpipe" else ""
    names = f"{info.name} {info.driver} {alias}".casefold()
    name, at, version = wanted.partition("@")
    if span := VersionRange.parse(wanted):
        return span.family.casefold() in names and bool(span.pick([version_in(info.driver_version)]))
    if at:
        return name.casefold() in names and has_version(info.driver_version, version)
    if is_version(wanted) and has_version(info.driver_version, wanted):
        return True
    # llvmpipe has LLVM's version in its name.
    return bool(wanted) and not (is_version(wanted) and "." in wanted) and _has_word(names, wanted.casefold())


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))
