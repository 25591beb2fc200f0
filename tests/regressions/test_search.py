"""The search alone, on histories that no few real drivers have. Each answer is checked against the history."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from image_dispatches import filtered
from tracetool import BisectOptions, CompareOptions, Dispatch, Sampler, Trace, TracetoolError, bisect
from tracetool.workflows.bisect.driver_sources import DriverSource
from tracetool.workflows.bisect.measurement import AS_RECORDED, Measurement, Runs


class History(DriverSource):
    """`behave(version, dispatch)` gives one run's verdict, or its output or time where those are measured."""

    def __init__(self, behave):
        super().__init__()
        self.behave = behave

    def check(self, versions):
        pass

    def measure(self, version, trace, request):
        if request.kind == "time":
            return Measurement(version, seconds=self.behave(int(version), 0))
        seen = dict.fromkeys(request.indices, Runs())
        for index in request.indices * request.runs:
            got = self.behave(int(version), index)
            is_output = request.kind == "bits" and got != "crash"
            seen[index] += Runs({"identical": 1}, outputs={got: 1}) if is_output else Runs({got: 1})
        return Measurement(version, seen)


def run(behave, versions, dispatches=1, **options):
    trace = Trace((Dispatch(None, (1, 1, 1)),) * dispatches)
    return bisect(trace, list(map(str, range(versions))), BisectOptions(**options), source=History(behave))


def answer(result):
    return result.change, result.last_before, result.first_after


VERDICTS = st.sampled_from(["identical", "mismatch", "unsupported"])
TABLES = st.integers(1, 3).flatmap(lambda n: st.lists(st.lists(VERDICTS, min_size=n, max_size=n), min_size=2))


@given(TABLES, st.booleans())
def test_every_answer_is_proved_and_none_is_missed(table, every):
    result = run(lambda version, index: table[version][index], len(table), len(table[0]), every=every)
    for change in result.changes:
        wanted = ("identical", "mismatch") if change.change == "broke" else ("mismatch", "identical")
        before, after = int(change.last_before), int(change.first_after)
        assert change.dispatches and change.stepped_over == tuple(map(str, range(before + 1, after)))
        assert all((table[before][index], table[after][index]) == wanted for index in change.dispatches)
        assert all("unsupported" in table[between] for between in range(before + 1, after))
    decided = [[verdict for verdict in column if verdict != "unsupported"] for column in zip(*table, strict=True)]
    assert bool(result.change) == any(len(set(each if every else each[:1] + each[-1:])) > 1 for each in decided)


def test_a_thousand_versions_take_twelve_steps():
    result = run(lambda version, _: "crash" if version >= 617 else "match", 1000)
    assert answer(result) == ("broke", "616", "617") and len(result.steps) <= 12


def test_a_pass_is_repeated_until_a_failure_as_flaky_would_have_shown():
    def flaky_from_3(seed):
        dice = random.Random(seed)
        return lambda version, _: "mismatch" if version >= 3 and dice.random() < 0.2 else "identical"

    # Ten runs miss this failure on one version in nine.
    results = [run(flaky_from_3(seed), 16, repeat=10) for seed in range(100)]
    found = [answer(result) for result in results if result.change]
    assert len(found) > 80 and set(found) == {("broke", "2", "3")}


def test_exact_takes_the_first_version_as_right_unless_the_last_gives_the_recording():
    def exact(outputs):
        return answer(run(lambda at, _: outputs[at], len(outputs), comparison=CompareOptions(exact=True)))

    assert exact(["a", "a", "a", "b", "c"]) == ("broke", "2", "3")
    assert exact(["a", "b", "b", AS_RECORDED, AS_RECORDED]) == ("fixed", "2", "3")
    assert exact(["crash", "crash", "a", "b", "b"]) == ("fixed", "2", "3")
    assert exact(["a", "a", "a"]) == (None, None, None)


def test_bits_that_vary_by_themselves_are_no_change():
    dice = random.Random(0)
    result = run(lambda *_: str(dice.random()), 8, comparison=CompareOptions(exact=True))
    assert result.change is None and len(result.steps) == 2 and "vary from run to run" in result.notes[0]


def noisy(times, seed):
    """Up to a tenth more, and three times as much in one process of ten."""
    dice = random.Random(seed)
    return lambda version, _: times[version] * dice.uniform(1, 1.1) * (3 if dice.random() < 0.1 else 1)


def test_a_change_in_speed_is_found_through_noise_and_noise_alone_is_none():
    for seed in range(30):
        slower = run(noisy([1] * 5 + [1.5] * 3, seed), 8, slower=0.2)
        faster = run(noisy([1.5] * 5 + [1] * 3, seed), 8, slower=0.2)
        for result, change in ((slower, "broke"), (faster, "fixed")):
            assert result.change in (change, None)
            assert not result.change or int(result.last_before) < 5 <= int(result.first_after)
        assert run(noisy([1] * 8, seed), 8, slower=0.2).change is None
    assert answer(run(noisy([1] * 5 + [1.5] * 3, 0), 8, slower=0.2)) == ("broke", "4", "5")


def test_a_state_file_is_not_resumed_with_another_sampler(tmp_path):
    linear, state, source = filtered(), tmp_path / "state.json", History(lambda version, _: "identical")
    nearest = replace(
        linear, buffers=tuple(replace(each, sampler=each.sampler and Sampler()) for each in linear.buffers)
    )
    bisect(Trace((linear,)), ["1", "2"], state=state, source=source)
    with pytest.raises(TracetoolError, match="another trace"):
        bisect(Trace((nearest,)), ["1", "2"], state=state, source=source)
