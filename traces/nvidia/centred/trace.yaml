format: 1
dispatches:
  - name: centred
    shader: shaders/881849f6b158b8ee.spv
    specialization: {0: 64, 1: 16}
    subgroup_size: 32
    full_subgroups: true
    push_constants: {type: u32, values: [48, 48, 64]}
    groups: [2, 3, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 6144, data: blobs/ceb003f45e891912e5233fbfe89445065704e184}
      - {binding: 1, size: 6144, data: blobs/c861657195ca6c0d937fb4c9a9607efbd4cc629b}
      - {binding: 2, size: 9216, data: blobs/728c73dfb1c9218f9a465efe3a329311f2d12b73, expected: blobs/593adb1f7484b04bb73e4342deab1b188e5476e2}
