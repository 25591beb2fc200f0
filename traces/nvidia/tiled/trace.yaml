format: 1
dispatches:
  - name: "tiled"
    shader: shaders/480df449c2e9e2c2.spv
    specialization: {0: 128, 1: 16}
    subgroup_size: 32
    full_subgroups: true
    push_constants: {type: u32, values: [48, 48, 64]}
    groups: [2, 2, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 6144, data: blobs/ceb003f45e891912e5233fbfe89445065704e184}
      - {binding: 1, size: 6144, data: blobs/c861657195ca6c0d937fb4c9a9607efbd4cc629b}
      - {binding: 2, size: 9216, data: blobs/728c73dfb1c9218f9a465efe3a329311f2d12b73, expected: blobs/f05c78e67e48945774ae0e5739fa7c502005b8a9}
