"""What Vulkan 1.4.360 lets a shader use and the packaged SPIR-V grammar (1.4.335) lacks, from the specifications.

An entry here wins over the grammar's, so a newer grammar renames nothing that the code refers to.
"""

from typing import Any

_RESULT = "IdResultType, IdResult"
_MIXED_DOT = f"{_RESULT}, IdRef Vector 1, IdRef Vector 2, IdRef Accumulator"
_BARRIER = "IdScope Execution, IdScope Memory, IdMemorySemantics Semantics"

INSTRUCTIONS = {
    4195: ("OpBitcastExtractEXT", "Conversion", f"{_RESULT}, IdRef Base, IdRef Offset"),
    4545: (
        "OpImageGatherQCOM",
        "Image",
        f"{_RESULT}, IdRef Sampled Image, IdRef Coordinate, IdRef Component, IdRef Mode, ImageOperands?",
    ),
    5115: ("OpTypeBufferEXT", "Type-Declaration", "IdResult, StorageClass"),
    5119: ("OpBufferPointerEXT", "Memory", f"{_RESULT}, IdRef Buffer"),
    5121: ("OpAbortKHR", "Control-Flow", "IdRef Message Type, IdRef Message"),
    5126: (
        "OpUntypedImageTexelPointerEXT",
        "Memory",
        f"{_RESULT}, IdRef Image Type, IdRef Image, IdRef Coordinate, IdRef Sample",
    ),
    5127: ("OpMemberDecorateIdEXT", "Annotation", "IdRef Structure Type, LiteralInteger Member, Decoration"),
    5129: ("OpConstantSizeOfEXT", "Constant-Creation", f"{_RESULT}, IdRef Type"),
    5147: ("OpConstantDataKHR", "Constant-Creation", f"{_RESULT}, LiteralInteger* Data"),
    5148: ("OpSpecConstantDataKHR", "Constant-Creation", f"{_RESULT}, LiteralInteger* Data"),
    5158: ("OpPoisonKHR", "Miscellaneous", _RESULT),
    5159: ("OpFreezeKHR", "Miscellaneous", f"{_RESULT}, IdRef Value"),
    5363: ("OpCooperativeMatrixGetCoordinateEXT", "Miscellaneous", f"{_RESULT}, IdRef Matrix, IdRef Index"),
    6142: ("OpControlBarrierArriveEXT", "Barrier", _BARRIER),
    6143: ("OpControlBarrierWaitEXT", "Barrier", _BARRIER),
    6916: ("OpFDot2MixAcc32VALVE", "Arithmetic", _MIXED_DOT),
    6917: ("OpFDot2MixAcc16VALVE", "Arithmetic", _MIXED_DOT),
    6918: ("OpFDot4MixAcc32VALVE", "Arithmetic", _MIXED_DOT),
}
"""The name, the class, and each operand's kind and name."""

FIRST_NAMES = {
    5293: "OpCooperativeMatrixConvertNV",
    5366: "OpCooperativeMatrixReduceNV",
    5369: "OpCooperativeMatrixPerElementOpNV",
}
"""SPV_EXT_cooperative_matrix_maintenance1 gives these instructions second names."""

ENUMERANTS = {
    "Capability": {
        4228: "Float6EXT",
        4229: "Float4EXT",
        4230: "Float8UnsignedE8M0EXT",
        4231: "MXInt8EXT",
        4232: "BitcastExtractEXT",
        4539: "MultipleWaitQueuesQCOM",
        4543: "ImageGatherLinearQCOM",
        4544: "ImageGatherExtendedModesQCOM",
        5120: "AbortKHR",
        5128: "DescriptorHeapEXT",
        5146: "ConstantDataKHR",
        5156: "PoisonFreezeKHR",
        5423: "PushConstantBanksNV",
        5425: "LongVectorEXT",
        5429: "CooperativeMatrixConversionsEXT",
        5438: "CooperativeMatrixGetCoordinateEXT",
        5447: "CooperativeMatrixDecodeVectorNV",
        6032: "RayTracingOpacityMicromapExecutionModeKHR",
        6141: "SplitBarrierEXT",
        6912: "DotProductFloat16AccFloat32VALVE",
        6913: "DotProductFloat16AccFloat16VALVE",
        6914: "DotProductBFloat16AccVALVE",
        6915: "DotProductFloat8AccFloat32VALVE",
    },
    "Decoration": {
        5124: "ArrayStrideIdEXT IdRef",
        5125: "OffsetIdEXT IdRef",
        5145: "UTFEncodedKHR",
        5358: "MemberOffsetNV LiteralInteger",
        5397: "BankNV LiteralInteger",
        5440: "CooperativeMatrixTransposeEXT",
    },
    "BuiltIn": {5122: "SamplerHeapEXT", 5123: "ResourceHeapEXT"},
    "ExecutionMode": {5157: "ArithmeticPoisonKHR", 6031: "OpacityMicromapIdKHR IdRef"},
    "FPEncoding": {
        4223: "Float6E2M3EXT",
        4224: "Float6E3M2EXT",
        4225: "Float4E2M1EXT",
        4226: "Float8UnsignedE8M0EXT",
        4227: "MXInt8EXT",
    },
    "LoopControl": {0x10000000: "MultipleWaitQueuesQCOM LiteralInteger"},
    "TensorAddressingOperands": {0x4: "DecodeVectorFunc IdRef"},
}
"""Each name, with the kinds of its parameters."""


def supplement(grammar: Any) -> None:
    """Adds the entries above to the core grammar."""
    instructions = {each["opcode"]: each for each in grammar["instructions"]}
    for opcode, (name, category, spelled) in INSTRUCTIONS.items():
        operands = [_operand(each) for each in spelled.split(", ")]
        instructions[opcode] = {"opcode": opcode, "opname": name, "class": category, "operands": operands}
    for opcode, name in FIRST_NAMES.items():
        instructions[opcode]["opname"] = name
    grammar["instructions"] = [instructions[opcode] for opcode in sorted(instructions)]
    for kind in grammar["operand_kinds"]:
        for value, spelled in ENUMERANTS.get(kind["kind"], {}).items():
            name, *parameters = spelled.split()
            others = [each for each in kind["enumerants"] if int(str(each["value"]), 0) != value]
            added = {"enumerant": name, "value": value, "parameters": [_operand(each) for each in parameters]}
            kind["enumerants"] = [*others, added]


def _operand(spelled: str) -> dict[str, str]:
    kind, _, name = spelled.partition(" ")
    operand = {"kind": kind.rstrip("?*"), "quantifier": kind[-1] if kind[-1] in "?*" else "", "name": name}
    return {key: value for key, value in operand.items() if value}
