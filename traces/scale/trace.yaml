format: 1
description: y = 2x + 1 in f32, without matrices. conda-forge's lavapipe 26.0.3 crashes on it.
dispatches:
  - name: scale
    shader: scale.comp
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, type: f32, values: [0, 1, 2, 3, 4, 5, 6, 7]}
      - {binding: 1, size: 32, expected: y.npy}
