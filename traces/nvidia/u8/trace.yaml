format: 1
dispatches:
  - name: "u8"
    shader: shaders/32a116b52b400c86.spv
    specialization: {0: 32, 1: 16, 2: 16, 3: 32}
    subgroup_size: 32
    full_subgroups: true
    push_constants: {type: u32, values: [48, 48, 64]}
    groups: [3, 3, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/0bb3afe8d6c97fc287e90ab5e2b2d4d7cd0fb150}
      - {binding: 1, size: 3072, data: blobs/3ae19257eb859d87873dead2b3a86a04ebddb936}
      - {binding: 2, size: 9216, data: blobs/728c73dfb1c9218f9a465efe3a329311f2d12b73, expected: blobs/2c380b1e70027139d240da4a35a78cd85710f41d}
