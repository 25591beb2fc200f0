format: 1
dispatches:
  - name: "bf16"
    shader: shaders/d37451795c5ecc40.spv
    specialization: {0: 32, 1: 16, 2: 16, 3: 16}
    subgroup_size: 32
    full_subgroups: true
    push_constants: {type: u32, values: [48, 48, 64]}
    groups: [3, 3, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 6144, data: blobs/2fe569d5aa0985b38bfdb0001462eaa43ec7a504}
      - {binding: 1, size: 6144, data: blobs/81cfc188b6600ebf7eefca666f3f9c33363d6620}
      - {binding: 2, size: 9216, data: blobs/728c73dfb1c9218f9a465efe3a329311f2d12b73, expected: blobs/87f066c788ac097954903b4cfce18301eed8bded}
