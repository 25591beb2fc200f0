format: 2
recorded_on:
  device: "llvmpipe (LLVM 23.1.1, 256 bits)"
  driver: llvmpipe
  driver_version: "Mesa 26.2.3 (LLVM 23.1.1)"
  api_version: "1.4.354"
  vendor_id: 0x10005
  subgroup_range: [8, 8]
  limits:
    maxComputeWorkGroupCount: [65535, 65535, 65535]
    maxComputeWorkGroupSize: [1024, 1024, 1024]
    maxComputeWorkGroupInvocations: 1024
    maxComputeSharedMemorySize: 32768
    maxComputeWorkgroupSubgroups: 32
    maxPushConstantsSize: 256
    maxStorageBufferRange: 134217728
    maxUniformBufferRange: 65536
    minStorageBufferOffsetAlignment: 16
    minUniformBufferOffsetAlignment: 16
    maxBoundDescriptorSets: 8
    maxPerStageResources: 1015808
    maxPerStageDescriptorStorageBuffers: 1015808
    maxPerStageDescriptorUniformBuffers: 1015808
    cooperativeMatrixWorkgroupScopeMaxWorkgroupSize: 0
    cooperativeMatrixWorkgroupScopeReservedSharedMemory: 0
    cooperativeMatrixFlexibleDimensionsMaxDimension: 1024
  features: [accelerationStructure, advancedBlendCoherentOperations, alphaToOne, attachmentFeedbackLoopDynamicState, attachmentFeedbackLoopLayout, borderColorSwizzle, borderColorSwizzleFromImage, bresenhamLines, bufferDeviceAddress, colorWriteEnable, computeDerivativeGroupLinear, computeDerivativeGroupQuads, computeFullSubgroups, conditionalRendering, cooperativeMatrix, cooperativeMatrixConversions, cooperativeMatrixFlexibleDimensions, cooperativeMatrixPerElementOperations, cooperativeMatrixReductions, cooperativeMatrixRobustBufferAccess, customBorderColorWithoutFormat, customBorderColors, depthBiasClamp, depthBiasControl, depthBiasExact, depthBounds, depthClamp, depthClipControl, depthClipEnable, descriptorBindingAccelerationStructureUpdateAfterBind, descriptorBindingInlineUniformBlockUpdateAfterBind, descriptorBindingPartiallyBound, descriptorBindingSampledImageUpdateAfterBind, descriptorBindingStorageBufferUpdateAfterBind, descriptorBindingStorageImageUpdateAfterBind, descriptorBindingStorageTexelBufferUpdateAfterBind, descriptorBindingUniformBufferUpdateAfterBind, descriptorBindingUniformTexelBufferUpdateAfterBind, descriptorBindingUpdateUnusedWhilePending, descriptorBindingVariableDescriptorCount, descriptorBuffer, descriptorBufferImageLayoutIgnored, descriptorBufferPushDescriptors, descriptorHeap, descriptorIndexing, deviceAddressCommands, deviceGeneratedCommands, drawIndirectCount, drawIndirectFirstInstance, dualSrcBlend, dynamicGeneratedPipelineLayout, dynamicRendering, dynamicRenderingLocalRead, dynamicRenderingUnusedAttachments, extendedDynamicState, extendedDynamicState2, extendedDynamicState2LogicOp, extendedDynamicState2PatchControlPoints, extendedDynamicState3AlphaToCoverageEnable, extendedDynamicState3AlphaToOneEnable, extendedDynamicState3ColorBlendAdvanced, extendedDynamicState3ColorBlendEnable, extendedDynamicState3ColorBlendEquation, extendedDynamicState3ColorWriteMask, extendedDynamicState3DepthClampEnable, extendedDynamicState3DepthClipEnable, extendedDynamicState3DepthClipNegativeOneToOne, extendedDynamicState3LineRasterizationMode, extendedDynamicState3LineStippleEnable, extendedDynamicState3LogicOpEnable, extendedDynamicState3PolygonMode, extendedDynamicState3ProvokingVertexMode, extendedDynamicState3RasterizationSamples, extendedDynamicState3SampleLocationsEnable, extendedDynamicState3SampleMask, extendedDynamicState3TessellationDomainOrigin, fillModeNonSolid, floatRepresentation, formatA4B4G4R4, formatA4R4G4B4, fragmentShaderPixelInterlock, fragmentShaderSampleInterlock, fragmentStoresAndAtomics, fullDrawIndexUint32, geometryShader, geometryStreams, globalPriorityQuery, graphicsPipelineLibrary, hostImageCopy, hostQueryReset, image2DViewOf3D, imageCubeArray, imageSlicedViewOf3D, imagelessFramebuffer, independentBlend, indexTypeUint8, indirectMemoryCopy, indirectMemoryToImageCopy, inlineUniformBlock, largePoints, leastRepresentableValueForceUnormRepresentation, legacyVertexAttributes, logicOp, maintenance10, maintenance11, maintenance4, maintenance5, maintenance6, maintenance7, maintenance8, maintenance9, memoryPriority, meshShader, meshShaderQueries, minLod, multiDraw, multiDrawIndirect, multiViewport, multisampledRenderToSingleSampled, multisampledRenderToSwapchain, multiview, multiviewGeometryShader, multiviewTessellationShader, mutableDescriptorType, nestedCommandBuffer, nestedCommandBufferRendering, nestedCommandBufferSimultaneousUse, nonSeamlessCubeMap, nullDescriptor, occlusionQueryPrecise, pageableDeviceLocalMemory, pipelineCreationCacheControl, pipelineLibraryGroupHandles, pipelineProtectedAccess, pipelineRobustness, pipelineStatisticsQuery, primitiveRestartIndex, primitiveTopologyListRestart, primitiveTopologyPatchListRestart, primitivesGeneratedQuery, primitivesGeneratedQueryWithNonZeroStreams, primitivesGeneratedQueryWithRasterizerDiscard, privateData, provokingVertexLast, pushDescriptor, rasterizationOrderColorAttachmentAccess, rasterizationOrderDepthAttachmentAccess, rasterizationOrderStencilAttachmentAccess, rayQuery, rayTracingMaintenance1, rayTracingPipeline, rayTracingPipelineTraceRaysIndirect, rayTracingPipelineTraceRaysIndirect2, rayTracingPositionFetch, rayTraversalPrimitiveCulling, rectangularLines, robustBufferAccess, robustBufferAccess2, robustImageAccess, robustImageAccess2, runtimeDescriptorArray, sampleRateShading, sampler2DViewOf3D, samplerAnisotropy, samplerFilterMinmax, samplerMirrorClampToEdge, samplerYcbcrConversion, scalarBlockLayout, separateDepthStencilLayouts, shaderBufferFloat32AtomicAdd, shaderBufferFloat32AtomicMinMax, shaderBufferFloat32Atomics, shaderBufferInt64Atomics, shaderClipDistance, shaderCullDistance, shaderDemoteToHelperInvocation, shaderDeviceClock, shaderDrawParameters, shaderExpectAssume, shaderFloat16, shaderFloat64, shaderFloatControls2, shaderImageFloat32AtomicAdd, shaderImageFloat32AtomicMinMax, shaderImageFloat32Atomics, shaderImageGatherExtended, shaderImageInt64Atomics, shaderInputAttachmentArrayDynamicIndexing, shaderInputAttachmentArrayNonUniformIndexing, shaderInt16, shaderInt64, shaderInt8, shaderIntegerDotProduct, shaderMaximalReconvergence, shaderObject, shaderOutputLayer, shaderOutputViewportIndex, shaderQuadControl, shaderRelaxedExtendedInstruction, shaderReplicatedComposites, shaderResourceMinLod, shaderResourceResidency, shaderSampledImageArrayDynamicIndexing, shaderSampledImageArrayNonUniformIndexing, shaderSharedFloat32AtomicAdd, shaderSharedFloat32AtomicMinMax, shaderSharedFloat32Atomics, shaderSharedInt64Atomics, shaderStorageBufferArrayDynamicIndexing, shaderStorageBufferArrayNonUniformIndexing, shaderStorageImageArrayDynamicIndexing, shaderStorageImageArrayNonUniformIndexing, shaderStorageImageExtendedFormats, shaderStorageImageMultisample, shaderStorageImageReadWithoutFormat, shaderStorageImageWriteWithoutFormat, shaderStorageTexelBufferArrayDynamicIndexing, shaderStorageTexelBufferArrayNonUniformIndexing, shaderSubgroupClock, shaderSubgroupExtendedTypes, shaderSubgroupRotate, shaderSubgroupRotateClustered, shaderTerminateInvocation, shaderTessellationAndGeometryPointSize, shaderUniformBufferArrayDynamicIndexing, shaderUniformBufferArrayNonUniformIndexing, shaderUniformTexelBufferArrayDynamicIndexing, shaderUniformTexelBufferArrayNonUniformIndexing, shaderUntypedPointers, shaderZeroInitializeWorkgroupMemory, smoothLines, sparseBinding, sparseImageFloat32AtomicAdd, sparseImageFloat32Atomics, sparseImageInt64Atomics, sparseResidencyAliased, sparseResidencyBuffer, sparseResidencyImage2D, sparseResidencyImage3D, stippledBresenhamLines, stippledRectangularLines, stippledSmoothLines, storageBuffer16BitAccess, storageBuffer8BitAccess, storagePushConstant16, storagePushConstant8, subgroupBroadcastDynamicId, subgroupSizeControl, swapchainMaintenance1, synchronization2, taskShader, tessellationShader, texelBufferAlignment, textureCompressionBC, timelineSemaphore, transformFeedback, transformFeedbackPreservesProvokingVertex, unifiedImageLayouts, unifiedImageLayoutsVideo, uniformAndStorageBuffer16BitAccess, uniformAndStorageBuffer8BitAccess, uniformBufferStandardLayout, variableMultisampleRate, variablePointers, variablePointersStorageBuffer, vertexAttributeInstanceRateDivisor, vertexAttributeInstanceRateZeroDivisor, vertexInputDynamicState, vertexPipelineStoresAndAtomics, vulkanMemoryModel, vulkanMemoryModelAvailabilityVisibilityChains, vulkanMemoryModelDeviceScope, wideLines, workgroupMemoryExplicitLayout, workgroupMemoryExplicitLayout16BitAccess, workgroupMemoryExplicitLayout8BitAccess, workgroupMemoryExplicitLayoutScalarBlockLayout, ycbcr2plane444Formats, ycbcrImageArrays, zeroInitializeDeviceMemory]
  shapes:
    - {m: 8, n: 8, k: 8, a: f16, b: f16, c: f16, result: f16}
    - {m: 8, n: 8, k: 8, a: f16, b: f16, c: f32, result: f32}
    - {m: 8, n: 8, k: 8, a: u8, b: u8, c: u32, result: u32}
    - {m: 8, n: 8, k: 8, a: s8, b: s8, c: s32, result: s32}
dispatches:
  - name: sets
    shader: shaders/2e43cc88ab2f9add.spv
    push_constant_ranges: [[0, 64]]
    pushed: []
    subgroup_size: 8
    subgroup_size_required: false
    full_subgroups: true
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, size: 128, data: blobs/231d9f0bffcdd47ef0218c823236a3a34ca6fd96, allocation: 1, resource: 1}
      - {binding: 1, size: 128, data: blobs/ab2457c4db2ed43491ca227b07c5fd738d615f9a, allocation: 2, resource: 2}
      - {set: 1, binding: 0, size: 256, data: blobs/2d2ef720451a8f338c069b743d5e23576bea54e2, expected: blobs/01ea27730e448d1d131231447775a958a15601a0, allocation: 3, resource: 3}
  - name: copies
    shader: shaders/a8c4c921bfe82c6c.spv
    push_constant_ranges: [[0, 64]]
    pushed: []
    subgroup_size: 8
    subgroup_size_required: false
    full_subgroups: true
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, size: 128, data: blobs/437cea1d672aa1dc3fb269eb9d7b6e73eec1f5a0, allocation: 4, resource: 4}
      - {binding: 1, size: 128, data: blobs/7c39f2de7a5b43d4d2486023b3f6ad87f9028b0f, allocation: 5, resource: 5}
      - {binding: 2, size: 256, data: blobs/d303a8a322aa45a922246c2c6c89bb12a1b79be0, expected: blobs/d68efb7b763bdbe37b56dc792a251e6169fe4cfe, allocation: 6, resource: 6}
  - name: templates
    shader: shaders/a8c4c921bfe82c6c.spv
    push_constant_ranges: [[0, 64]]
    pushed: []
    subgroup_size: 8
    subgroup_size_required: false
    full_subgroups: true
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, size: 128, data: blobs/36f79cb16b009a98c7b05872f34f95b3b5577f59, allocation: 10, resource: 10}
      - {binding: 1, size: 128, data: blobs/5251ddce9490f089d7282e34afaf539400b7e22b, allocation: 11, resource: 11}
      - {binding: 2, size: 256, data: blobs/1992b0c3dc7787ccc73f8b48c22fbd0c4e03928c, expected: blobs/addba39c4b7be78d8aab421fd42d43ba83474675, allocation: 12, resource: 12}
  - name: push_descriptors
    shader: shaders/a8c4c921bfe82c6c.spv
    push_constant_ranges: [[0, 64]]
    pushed: []
    subgroup_size: 8
    subgroup_size_required: false
    full_subgroups: true
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, size: 128, data: blobs/362d688a0d461a918d32f03921ef6c041c9e4004, allocation: 13, resource: 13}
      - {binding: 1, size: 128, data: blobs/d87295a1a58e1a7ce27dd05481571c7f3059a79e, allocation: 14, resource: 14}
      - {binding: 2, size: 256, data: blobs/6d08c99c3ff79075999c111d43754dc965ae01a1, expected: blobs/e905cc4f44d4e1f813ba8112fee0393c324c1d74, allocation: 15, resource: 15}
  - name: push_descriptors
    shader: shaders/a8c4c921bfe82c6c.spv
    push_constant_ranges: [[0, 64]]
    pushed: []
    subgroup_size: 8
    subgroup_size_required: false
    full_subgroups: true
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, size: 128, data: blobs/362d688a0d461a918d32f03921ef6c041c9e4004, allocation: 13, resource: 13}
      - {binding: 1, size: 128, data: blobs/d87295a1a58e1a7ce27dd05481571c7f3059a79e, allocation: 14, resource: 14}
      - {binding: 2, size: 256, data: blobs/b91c7457f266104e70d1d17ad206f78afe904c6c, expected: blobs/39ef1153dcb9aaa12191ea2882d17922a63ce3df, allocation: 18, resource: 18}
events:
  - {event: Allocate, allocation: 1, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 1, allocation: 1, offset: 0, size: 128}
  - {event: Allocate, allocation: 2, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 2, allocation: 2, offset: 0, size: 128}
  - {event: Allocate, allocation: 3, size: 256, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 3, allocation: 3, offset: 0, size: 256}
  - {event: HostWrite, allocation: 1, offset: 0, size: 128}
  - {event: HostWrite, allocation: 2, offset: 0, size: 128}
  - {event: HostWrite, allocation: 3, offset: 0, size: 256}
  - {event: Submit, queue: 1}
  - {event: Dispatched, index: 0}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: HostWait, queues: [1]}
  - {event: Allocate, allocation: 4, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 4, allocation: 4, offset: 0, size: 128}
  - {event: Allocate, allocation: 5, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 5, allocation: 5, offset: 0, size: 128}
  - {event: Allocate, allocation: 6, size: 256, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 6, allocation: 6, offset: 0, size: 256}
  - {event: Allocate, allocation: 7, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 7, allocation: 7, offset: 0, size: 128}
  - {event: Allocate, allocation: 8, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 8, allocation: 8, offset: 0, size: 128}
  - {event: Allocate, allocation: 9, size: 256, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 9, allocation: 9, offset: 0, size: 256}
  - {event: HostWrite, allocation: 4, offset: 0, size: 128}
  - {event: HostWrite, allocation: 5, offset: 0, size: 128}
  - {event: HostWrite, allocation: 6, offset: 0, size: 256}
  - {event: Submit, queue: 1}
  - {event: Dispatched, index: 1}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: HostWait, queues: [1]}
  - {event: Allocate, allocation: 10, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 10, allocation: 10, offset: 0, size: 128}
  - {event: Allocate, allocation: 11, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 11, allocation: 11, offset: 0, size: 128}
  - {event: Allocate, allocation: 12, size: 256, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 12, allocation: 12, offset: 0, size: 256}
  - {event: HostWrite, allocation: 10, offset: 0, size: 128}
  - {event: HostWrite, allocation: 11, offset: 0, size: 128}
  - {event: HostWrite, allocation: 12, offset: 0, size: 256}
  - {event: Submit, queue: 1}
  - {event: Dispatched, index: 2}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: HostWait, queues: [1]}
  - {event: Allocate, allocation: 13, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 13, allocation: 13, offset: 0, size: 128}
  - {event: Allocate, allocation: 14, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 14, allocation: 14, offset: 0, size: 128}
  - {event: Allocate, allocation: 15, size: 256, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 15, allocation: 15, offset: 0, size: 256}
  - {event: Allocate, allocation: 16, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 16, allocation: 16, offset: 0, size: 128}
  - {event: Allocate, allocation: 17, size: 128, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 17, allocation: 17, offset: 0, size: 128}
  - {event: Allocate, allocation: 18, size: 256, host_visible: true, host_coherent: true}
  - {event: BindResource, resource: 18, allocation: 18, offset: 0, size: 256}
  - {event: HostWrite, allocation: 13, offset: 0, size: 128}
  - {event: HostWrite, allocation: 14, offset: 0, size: 128}
  - {event: HostWrite, allocation: 15, offset: 0, size: 256}
  - {event: HostWrite, allocation: 18, offset: 0, size: 256}
  - {event: Submit, queue: 1}
  - {event: Dispatched, index: 3}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: Dispatched, index: 4}
  - {event: Barrier, dependencies: [{source_stages: 0x10000, source_access: 0x18000, target_stages: 0x14000, target_access: 0x18000, range: null, layout_change: null}]}
  - {event: HostWait, queues: [1]}
# Written by tracetool; checksum e58e1bbe
