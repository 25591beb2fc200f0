format: 1
description: One 8×8×8 multiply-add. The expected values are NumPy's.
dispatches:
  - name: tile
    shader: tile.comp
    specialization: {0: 8}
    push_constants: {type: f32, values: [0.5]}
    subgroup_size: 8
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, data: a.npy}
      - {binding: 1, data: b.npy}
      - {binding: 2, size: 256, expected: d.npy}
