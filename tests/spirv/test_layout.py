import subprocess

import pytest

from spirv_tools import compiled
from tracetool.spirv.layout import has_standard_layout
from tracetool.spirv.module import Module
from tracetool.spirv.specialize import Specialized
from tracetool.toolchain import program

MEMBERS = [
    "vec3 a[4];",
    "float a[4];",
    "float a; vec3 b;",
    "vec2 a; vec3 b;",
    "float16_t a; dvec3 b;",
    "mat3 a;",
    "layout(row_major) mat2x3 a;",
    "layout(row_major) mat3x2 a;",
]


def block(storage, members):
    return compiled(f"""
        struct Pair {{ vec2 x; }};
        struct Triple {{ vec3 x; }};
        layout(binding = 0, scalar) {storage} B {{ {members} uint last; }};
        shared uint sink;
        void main() {{ sink = last; }}""")


@pytest.mark.parametrize(
    ("members", "is_standard"), [("vec2 a; Pair b;", True), ("float a; Pair b;", False), ("Triple a; float b;", False)]
)
def test_a_struct_is_aligned_and_padded_like_its_largest_member(members, is_standard):
    """The specification says so, though the validator lets these pass."""
    specialized = Specialized(Module.parse(block("buffer", members)), {})
    assert has_standard_layout(specialized, extended_uniforms=False) == is_standard


@pytest.mark.parametrize("members", MEMBERS)
@pytest.mark.parametrize("storage", ["uniform", "buffer"])
@pytest.mark.parametrize("extended", [False, True])
def test_the_rules_are_the_validators(members, storage, extended):
    code = block(storage, members)
    options = ["--target-env", "vulkan1.3"] + ["--uniform-buffer-standard-layout"] * (not extended)
    done = subprocess.run([program("spirv-val"), *options, "-"], input=code, capture_output=True, timeout=60)
    assert done.returncode == 0 or b"layout rules" in done.stderr
    assert has_standard_layout(Specialized(Module.parse(code), {}), extended_uniforms=extended) == (not done.returncode)
