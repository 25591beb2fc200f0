"""The SPIR-V that tracetool understands: it is implemented, or known to carry no meaning for a compute shader.

By the grammar's kind of operand, names with spaces between them, in which * stands for any text. Whatever is not listed
makes a dispatch unsupported, so a newer grammar lets nothing through by itself. Instructions need no list: the
reference's table of instructions is theirs.
"""

_CAPABILITIES = """
    Matrix Shader Float16 Float64 Int8 Int16 Int64 Int64Atomics DeviceGroup PhysicalStorageBufferAddresses
    StorageBuffer*BitAccess UniformAndStorageBuffer*BitAccess StoragePushConstant8 StoragePushConstant16
    VariablePointers VariablePointersStorageBuffer VulkanMemoryModel VulkanMemoryModelDeviceScope
    WorkgroupMemoryExplicitLayout*KHR RuntimeDescriptorArray ShaderNonUniform
    *ArrayDynamicIndexing *ArrayNonUniformIndexing
    DenormPreserve DenormFlushToZero SignedZeroInfNanPreserve RoundingModeRTE RoundingModeRTZ FloatControls2 FMAKHR
    GroupNonUniform GroupNonUniformVote GroupNonUniformArithmetic GroupNonUniformBallot GroupNonUniformShuffle
    GroupNonUniformShuffleRelative GroupNonUniformClustered GroupNonUniformQuad GroupNonUniformRotateKHR
    AtomicFloat*AddEXT AtomicFloat*MinMaxEXT AtomicFloat16VectorNV ExpectAssumeKHR ReplicatedCompositesEXT
    DotProduct DotProductInputAll DotProductInput4x8Bit DotProductInput4x8BitPacked
    BFloat16TypeKHR BFloat16DotProductKHR BFloat16CooperativeMatrixKHR Float8EXT Float8CooperativeMatrixEXT
    CooperativeMatrixKHR CooperativeMatrixBlockLoadsNV CooperativeMatrixTensorAddressingNV TensorAddressingNV
    CooperativeMatrixReductionsNV CooperativeMatrixConversionsNV CooperativeMatrixPerElementOperationsNV
    CooperativeMatrixReductionsEXT CooperativeMatrixConversionsEXT CooperativeMatrixPerElementOperationsEXT
    CooperativeMatrixGetCoordinateEXT CooperativeMatrixDecodeVectorNV CooperativeMatrixConversionQCOM
    CooperativeMatrixNV CooperativeVectorNV CooperativeVectorTrainingNV DotProduct*VALVE
    Float4EXT Float6EXT Float8UnsignedE8M0EXT MXInt8EXT BitcastExtractEXT
    UntypedPointersKHR Shader64BitIndexingEXT LongVectorEXT SplitBarrierEXT SubgroupBallotKHR SubgroupVoteKHR
    Image1D ImageBuffer ImageCubeArray ImageGatherExtended ImageQuery Sampled1D SampledBuffer SampledCubeArray MinLod
    StorageImageExtendedFormats StorageImage*WithoutFormat Int64ImageEXT ImageReadWriteLodAMD
"""
# These only permit instructions or variables that are refused by name where they are used, or belong to other stages.
_PERMISSIONS = """
    ImageMSArray StorageImageMultisample
    ShaderClockKHR ClipDistance CullDistance DemoteToHelperInvocation
    DerivativeControl DrawParameters Geometry InputAttachment InterpolationFunction MultiView SampleRateShading
    StorageInputOutput16 Tessellation
"""
_EXTENSIONS = """
    SPV_KHR_8bit_storage SPV_KHR_16bit_storage SPV_KHR_bfloat16 SPV_KHR_cooperative_matrix SPV_KHR_device_group
    SPV_KHR_expect_assume SPV_KHR_float_controls SPV_KHR_float_controls2 SPV_KHR_fma SPV_KHR_integer_dot_product
    SPV_KHR_maximal_reconvergence SPV_KHR_multiview SPV_KHR_no_integer_wrap_decoration SPV_KHR_non_semantic_info
    SPV_KHR_physical_storage_buffer SPV_KHR_relaxed_extended_instruction SPV_KHR_shader_ballot SPV_KHR_shader_clock
    SPV_KHR_shader_draw_parameters SPV_KHR_storage_buffer_storage_class SPV_KHR_subgroup_rotate
    SPV_KHR_subgroup_uniform_control_flow SPV_KHR_subgroup_vote SPV_KHR_terminate_invocation SPV_KHR_variable_pointers
    SPV_KHR_vulkan_memory_model SPV_KHR_workgroup_memory_explicit_layout
    SPV_EXT_demote_to_helper_invocation SPV_EXT_descriptor_indexing SPV_EXT_float8 SPV_EXT_physical_storage_buffer
    SPV_EXT_replicated_composites SPV_EXT_shader_atomic_float_add SPV_EXT_shader_atomic_float16_add
    SPV_EXT_shader_atomic_float_min_max SPV_AMD_gpu_shader_half_float SPV_AMD_gpu_shader_int16
    SPV_EXT_shader_image_int64 SPV_AMD_shader_image_load_store_lod
    SPV_GOOGLE_decorate_string SPV_GOOGLE_hlsl_functionality1 SPV_GOOGLE_user_type
    SPV_NV_cooperative_matrix2 SPV_NV_cooperative_vector SPV_NV_tensor_addressing SPV_NV_shader_atomic_fp16_vector
    SPV_NV_cooperative_matrix SPV_NV_cooperative_matrix_decode_vector SPV_EXT_cooperative_matrix_maintenance1
    SPV_QCOM_cooperative_matrix_conversion SPV_VALVE_mixed_float_dot_product SPV_EXT_ocp_microscaling_types
    SPV_KHR_untyped_pointers SPV_EXT_shader_64bit_indexing SPV_EXT_long_vector SPV_EXT_split_barrier
"""
_DECORATIONS = """
    SpecId Block BufferBlock RowMajor ColMajor ArrayStride MatrixStride Offset BuiltIn Binding DescriptorSet
    RelaxedPrecision FPRoundingMode FPFastMathMode NoContraction SaturatedToLargestFloat8NormalConversionEXT
    NoSignedWrap NoUnsignedWrap Volatile Coherent Uniform UniformId CooperativeMatrixTransposeEXT
"""
# Notes for tools, what the compiler may assume of pointers, and the interfaces of other stages.
_IDLE_DECORATIONS = """
    CounterBuffer UserSemantic UserTypeGOOGLE GLSLShared GLSLPacked NonUniform NonWritable NonReadable
    Restrict Aliased RestrictPointer AliasedPointer
    Location Component Index Flat NoPerspective Centroid Sample Patch Invariant InputAttachmentIndex
"""

ALLOW_LISTS = {
    "Extension": _EXTENSIONS,
    "Capability": _CAPABILITIES + _PERMISSIONS,
    "ExtendedInstructionSet": "GLSL.std.450 NonSemantic.*",
    "AddressingModel": "Logical PhysicalStorageBuffer64",
    "MemoryModel": "Simple GLSL450 Vulkan",
    "ExecutionMode": """
        LocalSize LocalSizeId DenormPreserve DenormFlushToZero SignedZeroInfNanPreserve RoundingModeRTE RoundingModeRTZ
        FPFastMathDefault SubgroupUniformControlFlowKHR MaximallyReconvergesKHR Shader64BitIndexingEXT
    """,
    "Decoration": _DECORATIONS + _IDLE_DECORATIONS,
    "BuiltIn": """
        NumWorkgroups WorkgroupSize WorkgroupId LocalInvocationId GlobalInvocationId LocalInvocationIndex DeviceIndex
        SubgroupSize NumSubgroups SubgroupId SubgroupLocalInvocationId Subgroup*Mask
    """,
    # Output is refused where a variable of it is used.
    "StorageClass": """
        Function Private Workgroup Input PushConstant Uniform StorageBuffer PhysicalStorageBuffer
        UniformConstant Image Output
    """,
    "FPEncoding": """
        BFloat16KHR Float8E4M3EXT Float8E5M2EXT Float4E2M1EXT Float6E2M3EXT Float6E3M2EXT Float8UnsignedE8M0EXT
        MXInt8EXT
    """,
    "FPRoundingMode": "RTE RTZ RTP RTN",
    "FPFastMathMode": "NotNaN NotInf NSZ AllowRecip Fast AllowContract AllowReassoc AllowTransform",
    "FunctionControl": "Inline DontInline Pure Const",
    "SelectionControl": "Flatten DontFlatten",
    "LoopControl": """
        Unroll DontUnroll DependencyInfinite DependencyLength MinIterations MaxIterations IterationMultiple PeelCount
        PartialCount
    """,
    "MemoryAccess": "Volatile Aligned Nontemporal MakePointerAvailable MakePointerVisible NonPrivatePointer",
    "MemorySemantics": """
        Acquire Release AcquireRelease SequentiallyConsistent MakeAvailable MakeVisible Volatile UniformMemory
        SubgroupMemory WorkgroupMemory CrossWorkgroupMemory AtomicCounterMemory ImageMemory OutputMemory
    """,
    "ImageOperands": """
        Bias Lod Grad ConstOffset Offset ConstOffsets Sample MinLod MakeTexelAvailable MakeTexelVisible NonPrivateTexel
        VolatileTexel SignExtend ZeroExtend Nontemporal
    """,
    "Scope": "CrossDevice Device QueueFamily Workgroup Subgroup Invocation",
    "GroupOperation": "Reduce InclusiveScan ExclusiveScan ClusteredReduce",
    "PackedVectorFormat": "PackedVectorFormat4x8Bit",
    "CooperativeMatrixUse": "MatrixAKHR MatrixBKHR MatrixAccumulatorKHR",
    "CooperativeMatrixLayout": "RowMajorKHR ColumnMajorKHR",
    "CooperativeMatrixOperands": "Matrix*SignedComponentsKHR SaturatingAccumulationKHR",
    "CooperativeMatrixReduce": "Row Column 2x2",
    "TensorAddressingOperands": "TensorView DecodeFunc DecodeVectorFunc",
    "TensorClampMode": "Undefined Constant ClampToEdge Repeat RepeatMirrored",
    "CooperativeVectorMatrixLayout": "RowMajorNV ColumnMajorNV InferencingOptimalNV TrainingOptimalNV",
    "ComponentType": """
        Float16NV Float32NV Float64NV FloatE4M3NV FloatE5M2NV *ignedInt8NV *ignedInt16NV *ignedInt32NV *ignedInt64NV
        *ignedInt8PackedNV
    """,
}
