format: 1
description: "Cases of the suite's vectors family, as an NVIDIA GPU computed them."
dispatches:
  - name: network-f16-as-f16-f16-f16.17-to-63-column-major-16-invocations
    shader: shaders/46a786fd40636904.spv
    specialization: {0: 16, 1: 17, 2: 63, 4: 0, 5: 0, 6: 0, 7: 1, 8: false, 9: 192}
    push_constants: {type: u32, values: [48, 128, 64, 48, 128, 16]}
    groups: [1, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [16, 24], size: 768, data: blobs/90b21a6858d268b54fa6370550838a0f2d39e530}
      - {binding: 1, type: f16, size: 880, data: blobs/3ccede6dc8643f6672f806348825d9b629243eb0}
      - {binding: 2, type: f16, size: 880, data: blobs/ac0d00c329b8d7f93e06a0f8f75c49218fd871d1}
      - {binding: 3, type: f16, size: 2240, data: blobs/ebce84d3c82fcea0a062baddadc6a03b43370de4}
      - {binding: 4, type: f16, size: 144, data: blobs/81e31e3ea8e5eab7080a8fb1663453817566adc4}
      - {binding: 5, type: f16, shape: [6, 16, 64], size: 12288, data: blobs/d466e5665b4091897f856de8e1b62544ceff07b6, expected: blobs/20efb75d086405a6f1cc4302f52fbad64fcf175b}
  - name: network-f16-as-f16-f16-f16.32-to-8-inferencing-optimal-transposed-16-invocations
    shader: shaders/46a786fd40636904.spv
    specialization: {0: 16, 1: 32, 2: 8, 4: 0, 5: 0, 6: 0, 7: 2, 8: true, 9: 256}
    push_constants: {type: u32, values: [64, 16, 64, 0, 0, 16]}
    groups: [1, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [16, 32], size: 1024, data: blobs/27bb42071aae48216ea431032d64a9558662fba6}
      - {binding: 1, type: f16, size: 8256, data: blobs/0a445b077dbb2df9d5946f0e9085b91d75e52505, optimal: [{offset: 64, size: 8192, rows: 32, columns: 32, type: f16, layout: inferencing}]}
      - {binding: 2, type: f16, size: 8256, data: blobs/58c9ab8e3253346659060c7a470ed57483b5e50a, optimal: [{offset: 64, size: 8192, rows: 32, columns: 32, type: f16, layout: inferencing}]}
      - {binding: 3, type: f16, size: 8256, data: blobs/608e4636f1502d48e77841b20db3fd679631b8e5, optimal: [{offset: 64, size: 8192, rows: 32, columns: 8, type: f16, layout: inferencing}]}
      - {binding: 4, type: f16, size: 80, data: blobs/065af993ba02fa7c105f182e4b0007f5fe062217}
      - {binding: 5, type: f16, shape: [6, 16, 8], size: 1536, data: blobs/eb08bddd57978c2db9b49d25b06c0b0ed114304d, expected: blobs/39886a5a17efe5eacf268c9097ebc5623987e7b2}
  - name: network-f16-as-e4m3-e4m3-f16.16-to-16-training-optimal-16-invocations
    shader: shaders/46a786fd40636904.spv
    specialization: {0: 16, 1: 16, 2: 16, 4: 1000491002, 5: 1000491002, 6: 0, 7: 3, 8: false, 9: 128}
    push_constants: {type: u32, values: [32, 32, 64, 0, 0, 16]}
    groups: [1, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [16, 16], size: 512, data: blobs/c4180a39cbde75b52dc5ecf54b7ad41097d3e62d}
      - {binding: 1, type: e4m3, size: 8256, data: blobs/5a42e6587932ade3de00d09f81e93fa8e8db1b8f, optimal: [{offset: 64, size: 8192, rows: 16, columns: 16, type: e4m3, layout: training}]}
      - {binding: 2, type: e4m3, size: 8256, data: blobs/8cbd0e2b96f67c7c1ece4ce984634eb38f9ab307, optimal: [{offset: 64, size: 8192, rows: 16, columns: 16, type: e4m3, layout: training}]}
      - {binding: 3, type: e4m3, size: 8256, data: blobs/b819f89b9cd06564ed56a6bd584a93ddd258fa7b, optimal: [{offset: 64, size: 8192, rows: 16, columns: 16, type: e4m3, layout: training}]}
      - {binding: 4, type: f16, size: 48, data: blobs/a62f5cb08e9ccb834dfa3c5c278e31e49fcbaffa}
      - {binding: 5, type: f16, shape: [6, 16, 16], size: 3072, data: blobs/fb1b9cbcb91a59aae3e6f00acfb56b1c57dece03, expected: blobs/95b51f24fc6e1cda85172187f195f8c940e95da6}
  - name: network-f32-as-s8-s8-s32.32-to-8-row-major-16-invocations
    shader: shaders/2dce221d95bdf24c.spv
    specialization: {0: 16, 1: 32, 2: 8, 4: 3, 5: 3, 6: 5, 7: 0, 8: false, 9: 512}
    push_constants: {type: u32, values: [128, 32, 64, 32, 32, 16]}
    groups: [1, 1, 1]
    recorded_on: &device0 {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f32, shape: [16, 32], size: 2048, data: blobs/7d9f572f309c154cb385c35eb23c1468288c59ae}
      - {binding: 1, type: s8, size: 1088, data: blobs/c4a2447c061eb06b4b53e802ea182fb84cef3701}
      - {binding: 2, type: s8, size: 1088, data: blobs/6699b8804a2431a31d5c917a4b9a7281587af1c7}
      - {binding: 3, type: s8, size: 320, data: blobs/c8016d25a7e3dfa6f406d4ffd85e82462765f565}
      - {binding: 4, type: s32, size: 144, data: blobs/a1dbc11144ed69f113eb015e53e7a28e7aad7c93}
      - {binding: 5, type: s32, shape: [6, 16, 8], size: 3072, data: blobs/309dffa22339552c8a82a769260e0d82a7ded91d, expected: blobs/f377bbb87685a277c187ca42e84b57ceeab301a1}
  - name: network-u32-as-packed-s8-s8-s32.17-to-63-inferencing-optimal-16-invocations
    shader: shaders/42dc69df83afdbbf.spv
    specialization: {0: 16, 1: 17, 2: 63, 4: 1000491000, 5: 3, 6: 5, 7: 2, 8: false, 9: 128}
    push_constants: {type: u32, values: [32, 256, 64, 0, 0, 16]}
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: u32, shape: [16, 8], size: 512, data: blobs/a76c158235e4cc1b9f3fae4c653b0b00f76fc641}
      - {binding: 1, type: s8, size: 8256, data: blobs/b21b3dee3473fd0687b667a570e80f71a7f324dd, optimal: [{offset: 64, size: 8192, rows: 17, columns: 17, type: s8, layout: inferencing}]}
      - {binding: 2, type: s8, size: 8256, data: blobs/f8d68606f08c6944970473fe6f05195e0ca3acd2, optimal: [{offset: 64, size: 8192, rows: 17, columns: 17, type: s8, layout: inferencing}]}
      - {binding: 3, type: s8, size: 8256, data: blobs/1c1de7716f5662ade648603055e84389ea61c1a7, optimal: [{offset: 64, size: 8192, rows: 63, columns: 17, type: s8, layout: inferencing}]}
      - {binding: 4, type: s32, size: 272, data: blobs/2c506c7141b987eefc12c5c6a48de5aa0f156752}
      - {binding: 5, type: s32, shape: [6, 16, 64], size: 24576, data: blobs/7c7c4836eb28fed559447a49904b95d9f5aa313b, expected: blobs/58d15ed3c961d20909fa80ab0a49282450ce9ac1}
  - name: componentwise-f16.3-components
    shader: shaders/f3398f6800cef67e.spv
    specialization: {0: 20, 1: 3}
    push_constants: {type: u32, values: [16]}
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [2, 20, 8], size: 640, data: blobs/86b505d753442fa341efff27490e4a51ab3d2753}
      - {binding: 1, type: f16, shape: [10, 20, 8], size: 3200, data: blobs/453491516adfe397ca1f90c49d89e8501b38bb88, expected: blobs/02534060437a82d6637d350168a708f410a74cf3}
  - name: reduce-sum-f16
    shader: shaders/9915a5291757a9bb.spv
    specialization: {0: 20, 1: 12}
    push_constants: {type: u32, values: [32]}
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [60, 2, 16], size: 3840, data: blobs/528d88c6f442b3cb856f420e2b7ecd969d765867}
      - {binding: 1, type: f16, size: 48, data: blobs/d3c1812bfb26028e3c8e93e01d9131e24798f54d, expected: blobs/9e2ec1f5626c818d0a7ad65702971c2286b5a58c}
  - name: outer-product-f16
    shader: shaders/016bc2914c41ad23.spv
    specialization: {0: 20, 1: 12, 2: 20}
    push_constants: {type: u32, values: [48]}
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [60, 2, 24], size: 5760, data: blobs/c8d632f068063e8bd9729fe471c4c4d42cc3e399}
      - {binding: 1, type: f16, size: 8192, data: blobs/0255cdd70695c05207227535d866c6e3b9a8b53f, expected: blobs/f117db5cd82ee287f72a5c141ccaa3d23b0a3328, optimal: [{offset: 0, size: 8192, rows: 12, columns: 20, type: f16, layout: training}]}
