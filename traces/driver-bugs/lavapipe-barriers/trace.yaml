format: 2
description: "The second of two subgroups passes 14 subgroup barriers, and the first none. On lavapipe the second never ends. The expected values are NumPy's."
dispatches:
  - name: uneven-barriers
    shader: shaders/cf27c4bbec4f2a75.spv
    specialization: {0: 16, 1: 7}
    subgroup_size: 8
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, type: u32, size: 64, data: blobs/4846ad1c54843128a5b6056be816fa314643e41e, shape: [2, 8]}
      - {binding: 1, type: u32, size: 64, data: blobs/29f1635ccac087d36eaeaf74f7159e9232a4ce0c, expected: blobs/1293dba240693792f0b9050c49630c023ca8d926, shape: [2, 8]}
# Written by tracetool; checksum 67e666b8
