"""Generates the program for a seed and a case number, and shrinks a failing one, with Hypothesis."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.strategies import SearchStrategy

from tracetool.workflows.fuzz.pruning import operations, pruned
from tracetool.workflows.fuzz.syntax_tree import Program

_CHOICE_BYTES = 8192


class _FailedError(Exception):
    pass


class _BudgetSpent(BaseException):
    """Ends the shrinking. Hypothesis would take an Exception for one more failure."""


def generate(strategy: SearchStrategy[Program], seed: int, number: int) -> Program:
    """Gives a program that depends on these arguments alone, by feeding Hypothesis with bytes.

    Its own generator mixes in the constants of whatever modules are loaded, and steers by earlier results.
    """
    found: list[Program] = []
    _feed(_test(strategy, found.append), seed, number)
    return found[0]


def shrink(
    strategy: SearchStrategy[Program], seed: int, number: int, fails: Callable[[Program], bool], most_runs: int
) -> Program:
    """Shrinks the failing program of this seed and number. `fails` is asked about each other one at most once.

    Hypothesis may try `most_runs` programs. Pruning what it leaves takes a few more.
    """
    smallest = generate(strategy, seed, number)
    known = {smallest: True}

    def is_failing(program: Program) -> bool:
        if program not in known:
            known[program] = fails(program)
        return known[program]

    def check(program: Program) -> None:
        nonlocal smallest
        if program not in known and len(known) > most_runs:
            raise _BudgetSpent
        if is_failing(program):
            # Among equals the later, since Hypothesis moves toward plainer choices, and ends on its answer.
            smallest = min(program, smallest, key=operations)
            raise _FailedError

    test = _test(strategy, check)
    # The first failure goes into the test's database, from which a run takes and shrinks it.
    with suppress(_FailedError):
        _feed(test, seed, number)
    with suppress(_FailedError, _BudgetSpent):
        test()
    while smaller := next((each for each in pruned(smallest) if is_failing(each)), None):
        smallest = smaller
    return smallest


def _test(strategy: SearchStrategy[Program], check: Callable[[Program], object]) -> Any:
    @settings(
        database=InMemoryExampleDatabase(),
        derandomize=False,
        phases=[Phase.reuse, Phase.shrink],
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
        print_blob=False,
    )
    @hypothesis.seed(0)  # The shrinker makes random choices too.
    @given(strategy)
    def test(program: Program) -> None:
        check(program)

    return test


def _feed(test: Any, seed: int, number: int) -> None:
    choices = random.Random(f"{seed} {number}")
    while test.hypothesis.fuzz_one_input(choices.randbytes(_CHOICE_BYTES)) is None:
        continue
