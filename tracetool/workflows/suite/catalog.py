"""The catalog of cases for a device, with the topics that it lacks."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tracetool.devices.base import DeviceInfo
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.workflows.suite import FAMILIES, arithmetic, cooperative_vectors, offsets, slicing, small_floats
from tracetool.workflows.suite.case import SuiteCase, type_names
from tracetool.workflows.suite.device_profile import compiles, profile_of, standard_profile

_MODULES = arithmetic, small_floats, offsets, slicing, cooperative_vectors
_CASES = {family: module.cases for family, module in zip(FAMILIES, _MODULES, strict=True)}
_TOO_WIDE = "the suite's compiler has no matrices of 64-bit elements"


@dataclass(frozen=True)
class CatalogEntry:
    family: str
    name: str
    case: SuiteCase | None
    """None for a topic that the device lacks, and then `reason` says why."""
    reason: str = ""

    @property
    def topic(self) -> str:
        return self.case.topic if self.case else self.name


def standard_topics(family: str) -> list[str]:
    """The topics that every device is tested or listed for. One that has further types has further topics."""
    return list(dict.fromkeys(case.topic for case in _CASES[family](standard_profile(32))))


def suite_entries(
    info: DeviceInfo,
    families: Sequence[str] = (),
    names: Sequence[str] = (),
    *,
    lower: bool = False,
    subgroup_size: int | None = None,
) -> list[CatalogEntry]:
    """Lists the cases of a device. A name is part of a case's name, or a pattern with * and ? for all of it.

    With `lower`, what the device lacks has cases too, in standard shapes.
    """
    for family in sorted({*families} - {*FAMILIES}):
        raise TracetoolError(f"{family} is no family of the suite; use {', '.join(FAMILIES)}")
    if subgroup_size and info.kind != "reference" and subgroup_size not in info.subgroup_sizes:
        sizes = " or ".join(map(str, info.subgroup_sizes))
        raise TracetoolError(f"{info.name} has no subgroups of {subgroup_size} lanes; it has {sizes}")
    profile = profile_of(info, subgroup_size)
    entries = []
    for family in (each for each in FAMILIES if each in families or not families):
        own = {case.name: case for case in _CASES[family](profile)}
        entries += [CatalogEntry(family, name, case) for name, case in own.items()]
        topics = {case.topic for case in own.values()}
        others = [case for case in _CASES[family](standard_profile(profile.lanes)) if case.topic not in topics]
        if lower:
            entries += [CatalogEntry(family, case.name, case) for case in others]
        else:
            lacking = {case.topic: case.why_lacking for case in others}
            entries += [CatalogEntry(family, topic, None, reason) for topic, reason in lacking.items()]
        if family == "arithmetic":
            untested = [each for each in info.products if not compiles(each)]
            entries += [
                CatalogEntry(family, f"multiply-add-{kind}", None, _TOO_WIDE)
                for kind in dict.fromkeys(map(type_names, untested))
            ]
    for name in names:
        if not any(_is_named(entry, name) for entry in entries):
            raise TracetoolError(f"no case for {info.name} is named like {name}; `tracetool suite --list` shows them")
    return [entry for entry in entries if not names or any(_is_named(entry, name) for name in names)]


def _is_named(entry: CatalogEntry, name: str) -> bool:
    return name in entry.name or fnmatchcase(entry.name, name)
