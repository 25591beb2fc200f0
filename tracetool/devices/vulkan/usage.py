"""What a shader asks of a device beyond its capabilities, by the rules of Vulkan's SPIR-V environment."""

from tracetool.trace.model import Kernel

_FLOAT_MODES = ("DenormPreserve", "DenormFlushToZero", "SignedZeroInfNanPreserve", "RoundingModeRTE", "RoundingModeRTZ")
_MODE_FEATURES = {
    "MaximallyReconvergesKHR": "shaderMaximalReconvergence",
    "SubgroupUniformControlFlowKHR": "shaderSubgroupUniformControlFlow",
}


def implied_features(kernel: Kernel) -> set[str]:
    """Features without which the shader is invalid, though no capability names them."""
    module = kernel.shader.module
    modes = module.entry_point(kernel.entry).modes
    features = {feature for mode, feature in _MODE_FEATURES.items() if mode in modes}
    if "LocalSizeId" in modes:
        features.add("maintenance4")
    workgroup_storage = 4
    if any(each.operands[0] == workgroup_storage and each.operands[1:] for each in module.declared("OpVariable")):
        features.add("shaderZeroInitializeWorkgroupMemory")
    return features


def possible_features(kernel: Kernel) -> set[str]:
    """Features that only lift a restriction which the shader may break. They are enabled where the device has them."""
    reflection = kernel.reflection
    capabilities = reflection.capabilities
    features = {"scalarBlockLayout", "uniformBufferStandardLayout"}
    if any(resource.count != 1 for resource in reflection.resources):
        features |= {"shaderStorageBufferArrayDynamicIndexing", "shaderUniformBufferArrayDynamicIndexing"}
    if any(name.startswith("GroupNonUniform") for name in capabilities):
        features |= {"shaderSubgroupExtendedTypes", "subgroupBroadcastDynamicId"}
    if "GroupNonUniformRotateKHR" in capabilities:
        features.add("shaderSubgroupRotateClustered")
    if "VulkanMemoryModel" in capabilities:
        features |= {"vulkanMemoryModelDeviceScope", "vulkanMemoryModelAvailabilityVisibilityChains"}
    if "WorkgroupMemoryExplicitLayoutKHR" in capabilities:
        features.add("workgroupMemoryExplicitLayoutScalarBlockLayout")
    if "ShaderClockKHR" in capabilities:
        features |= {"shaderSubgroupClock", "shaderDeviceClock"}
    if "SPV_KHR_relaxed_extended_instruction" in reflection.extensions:
        features.add("shaderRelaxedExtendedInstruction")
    return features


def needed_properties(kernel: Kernel) -> list[str]:
    """A float control's capability says that some width has it. Each width that the shader names must."""
    modes = kernel.shader.module.entry_point(kernel.entry).modes
    return [f"shader{mode}Float{operands[0]}" for mode in _FLOAT_MODES for operands in modes.get(mode, ())]
