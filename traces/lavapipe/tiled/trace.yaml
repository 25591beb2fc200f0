format: 1
dispatches:
  - name: "tiled"
    shader: shaders/480df449c2e9e2c2.spv
    specialization: {0: 32, 1: 8}
    subgroup_size: 8
    full_subgroups: true
    push_constants: {type: u32, values: [24, 24, 64]}
    groups: [2, 2, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/555b699a5bfdcaf714258370ed216f1cad434252}
      - {binding: 1, size: 3072, data: blobs/0fc4d03201d998041418715c873bcc547b80ca03}
      - {binding: 2, size: 2304, data: blobs/9034a9972b4221916d38f50fcd47a2ee3896528e, expected: blobs/3516f39456186226461db8ec26587094ba0b4af0}
