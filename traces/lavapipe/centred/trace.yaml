format: 1
dispatches:
  - name: centred
    shader: shaders/881849f6b158b8ee.spv
    specialization: {0: 16, 1: 8}
    subgroup_size: 8
    full_subgroups: true
    push_constants: {type: u32, values: [24, 24, 64]}
    groups: [2, 3, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/555b699a5bfdcaf714258370ed216f1cad434252}
      - {binding: 1, size: 3072, data: blobs/0fc4d03201d998041418715c873bcc547b80ca03}
      - {binding: 2, size: 2304, data: blobs/9034a9972b4221916d38f50fcd47a2ee3896528e, expected: blobs/b878db4779ec494bbab283167b2453cd930c8ca4}
