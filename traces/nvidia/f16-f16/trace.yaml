format: 1
dispatches:
  - name: f16-f16
    shader: shaders/a60519add3bfbd7a.spv
    specialization: {0: 32, 1: 16, 2: 16, 3: 16}
    subgroup_size: 32
    full_subgroups: true
    push_constants: {type: u32, values: [48, 48, 64]}
    groups: [3, 3, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 6144, data: blobs/ceb003f45e891912e5233fbfe89445065704e184}
      - {binding: 1, size: 6144, data: blobs/c861657195ca6c0d937fb4c9a9607efbd4cc629b}
      - {binding: 2, size: 4608, data: blobs/dff357db8c5e4f253f3abc724f2d75406b3b64dc, expected: blobs/6892a4b7740fb1b289c438eb82cf170f500d37d6}
