from dataclasses import replace

from support import gemm
from tracetool import Buffer, Memory, Trace, info, open_trace, write_trace
from tracetool.trace.data import Zeros


def test_a_refused_dispatch_names_its_kernel_only_if_another_runs_it():
    run, other = gemm(), gemm(output="f16")
    described = info(Trace((replace(run, unsupported="an image"), replace(other, unsupported="an image"), run)))
    assert [each.kernel for each in described.dispatches] == [0, None, 0]
    assert [each.dispatches for each in described.kernels] == [1]


def test_a_long_trace_whose_dispatches_all_differ_is_described_as_each_one_is(tmp_path):
    template = gemm(8, 8, 8)

    def varied(n):
        sizes = [256 + 4 * n + 8 * place for place in range(3)]
        memories = [
            Memory(Zeros(size + 16), address=(n + place << 20) if n % 3 else None) for place, size in enumerate(sizes)
        ]
        buffers = [
            replace(each, offset=n % 5 * 4, size=size, shape=None)
            for each, size in zip(template.buffers, sizes, strict=True)
        ]
        unused = Buffer(0, 7, 0, 0, n % 7)  # Its type follows from its size.
        return replace(template, memories=tuple(memories), buffers=(*buffers, unused))

    trace = Trace(tuple(map(varied, range(250))))
    write_trace(trace, tmp_path / "long")
    stored = info(open_trace(tmp_path / "long")).dispatches
    assert stored == info(trace).dispatches
    assert [(each.offset, each.size) for each in stored[247].buffers] == [(8, 1244), (8, 1252), (8, 1260), (0, 2)]
