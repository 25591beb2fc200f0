format: 1
dispatches:
  - name: f16-f16
    shader: shaders/a60519add3bfbd7a.spv
    specialization: {0: 8, 1: 8, 2: 8, 3: 8}
    subgroup_size: 8
    full_subgroups: true
    push_constants: {type: u32, values: [24, 24, 64]}
    groups: [3, 3, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/555b699a5bfdcaf714258370ed216f1cad434252}
      - {binding: 1, size: 3072, data: blobs/0fc4d03201d998041418715c873bcc547b80ca03}
      - {binding: 2, size: 1152, data: blobs/aa4bc54c53c10c6b00f39f16bddeb2b749b74db1, expected: blobs/e89ab408ef3d7da52c5bd78b1603ebb4f0e0543d}
