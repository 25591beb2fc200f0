import tracetool
from spirv_tools import run_tool
from support import tracetool_json
from tracetool.workflows.fuzz.campaign import FuzzOptions, fuzz
from tracetool.workflows.fuzz.glsl_writer import dispatch_of, name_of
from tracetool.workflows.fuzz.pruning import operations
from tracetool.workflows.fuzz.shrinking import generate, shrink
from tracetool.workflows.fuzz.strategies import programs
from tracetool.workflows.fuzz.syntax_tree import Binary, Load, MatrixProgram
from tracetool.workflows.suite.device_profile import profile_of, standard_profile

STANDARD = programs(standard_profile(32))


def test_a_seed_gives_the_same_cases_in_another_process(lavapipe, tmp_path):
    status, document = tracetool_json("fuzz", "--device", "lavapipe", "--seed", 9, "--cases", 5, cwd=tmp_path)
    strategy = programs(profile_of(lavapipe.info))
    names = [case["name"] for case in document["dispatches"]]
    assert (status, document["seed"], list(tmp_path.iterdir())) == (0, 9, [])
    assert names == [name_of(generate(strategy, 9, number)) for number in range(5)]
    assert not set(names) & {name_of(generate(strategy, 8, number)) for number in range(5)}
    assert sum(case["verdict"] in ("identical", "match") for case in document["dispatches"]) >= 4


def test_it_finds_that_lavapipe_cuts_a_subgroup_with_more_barriers_short(lavapipe):
    kept = []
    options = FuzzOptions(seed=7, cases=2, shrink_runs=3)
    result = fuzz(lavapipe, options, keep=lambda _, dispatch: kept.append(dispatch) or "")
    assert [each.verdict for each in result.failures] == ["mismatch"]
    assert tracetool.explain(tracetool.Trace((kept[0],)), lavapipe).departure.instruction.text == "OpControlBarrier"


def test_programs_of_every_kind_are_valid():
    generated = [generate(STANDARD, 1, number) for number in range(16)]
    assert {name_of(program).split("-")[0] for program in generated} == {"matrices", "tensor", "network"}
    for program in generated:
        run_tool("spirv-val", dispatch_of(program).kernel.shader.code, "--target-env", "vulkan1.3")


def test_shrinking_leaves_only_the_cause():
    def fails(program):
        return "operator='*'" in repr(program)

    def size(number):
        program = generate(STANDARD, 1, number)
        return fails(program) * len(repr(program))

    number = max(range(60), key=size)
    smallest = shrink(STANDARD, 1, number, fails, 60)
    assert smallest == shrink(STANDARD, 1, number, fails, 60)
    assert isinstance(smallest, MatrixProgram)
    [(product, _)] = smallest.results
    assert isinstance(product, Binary) and isinstance(product.left, Load) and isinstance(product.right, Load)


def test_a_crash_that_does_not_repeat_is_undecided_and_kept(faulty_driver, monkeypatch, tmp_path):
    monkeypatch.setenv("FAULT", "once")
    monkeypatch.setenv("MARKER", str(tmp_path / "crashed"))
    status, document = tracetool_json("fuzz", "--device", faulty_driver, "--seed", 1, "--cases", 3, cwd=tmp_path)
    [flaky] = [case for case in document["dispatches"] if case["flaky_crash"]]
    assert (status, flaky["verdict"]) == (125, "inconclusive")
    assert tracetool.open_trace(tmp_path / flaky["trace"]).dispatches[0].name == flaky["name"]


def test_a_broken_driver_is_found_and_its_failure_shrunk(lavapipe, tmp_path):
    def keep(failure, dispatch):
        tracetool.write_trace(tracetool.Trace((dispatch,)), tmp_path / failure.name)
        return str(tmp_path / failure.name)

    with tracetool.open_device("lavapipe@26.0.3") as broken:
        strategy = programs(profile_of(broken.info))
        seed = max(range(12), key=lambda seed: operations(generate(strategy, seed, 0)))
        result = fuzz(broken, FuzzOptions(seed=seed, cases=1, shrink_runs=3), keep=keep)
        [failure] = result.failures
        trace = tracetool.open_trace(failure.trace)
        assert result.exit_code == tracetool.replay(trace, broken).exit_code == 1
    assert tracetool.replay(trace, lavapipe).exit_code == 0
    original = dispatch_of(generate(strategy, seed, 0))
    assert original.name == failure.original
    assert len(trace.dispatches[0].kernel.shader.code) < len(original.kernel.shader.code)
