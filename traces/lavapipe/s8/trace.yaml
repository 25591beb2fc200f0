format: 1
dispatches:
  - name: "s8"
    shader: shaders/c0d1e8c2ccea58b6.spv
    specialization: {0: 8, 1: 8, 2: 8, 3: 8}
    subgroup_size: 8
    full_subgroups: true
    push_constants: {type: u32, values: [24, 24, 64]}
    groups: [3, 3, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    buffers:
      - {binding: 0, size: 1536, data: blobs/97f7455c1de6535df0ba5cf92f35d4c91f249fa4}
      - {binding: 1, size: 1536, data: blobs/631b7907a8a3b096d0979fc8e420e7867d097d0b}
      - {binding: 2, size: 2304, data: blobs/9034a9972b4221916d38f50fcd47a2ee3896528e, expected: blobs/100a8b21629493a38d9f30c4fde868111888c24a}
