from dataclasses import replace

from support import gemm
from tracetool import Trace, info


def test_a_refused_dispatch_names_its_kernel_only_if_another_runs_it():
    run, other = gemm(), gemm(output="f16")
    described = info(Trace((replace(run, unsupported="an image"), replace(other, unsupported="an image"), run)))
    assert [each.kernel for each in described.dispatches] == [0, None, 0]
    assert [each.dispatches for each in described.kernels] == [1]
