"""The fuzz targets on what once broke them, and on their seeds with a few bytes changed."""

import random
from pathlib import Path

import pytest

from fuzzing.targets import TARGETS
from systems import skip_unless_linux


def target_named(name):
    if name == "stream":
        skip_unless_linux("this target writes into a Unix socket")
    return TARGETS[name]


@pytest.mark.parametrize("find", sorted(Path(__file__).with_name("finds").iterdir()), ids=lambda path: path.name)
def test_a_find_is_refused_or_read(find, tmp_path):
    target, _ = target_named(find.name.partition("-")[0])
    assert target(find.read_bytes(), tmp_path) in ("read", "refused")


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_are_read_and_damage_is_refused(name, tmp_path):
    target, make_seeds = target_named(name)
    seeds, rng = make_seeds(tmp_path), random.Random(0)
    assert {target(seed, tmp_path) for seed in seeds} == {"read"}
    outcomes = set()
    for _ in range(60):
        damaged = bytearray(rng.choice(seeds))
        for _ in range(3):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        outcomes.add(target(bytes(damaged), tmp_path))
    assert "refused" in outcomes
