format: 2
description: "Minimum and maximum samplers between a level of 1s and a level of 3s. The expected values are NumPy's."
dispatches:
  - name: mip-reduction
    shader: shaders/ca9f3c63b70a5b2c.spv
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, size: 20, data: blobs/d6ed54c23d166902d73bc7ba125bad9516fc6f64, image: {type: "2d", format: R32_SFLOAT, extent: [2, 2], levels: 2}, sampler: {filter: linear, mipmap_mode: linear, reduction: min}}
      - {binding: 1, size: 20, data: blobs/d6ed54c23d166902d73bc7ba125bad9516fc6f64, image: {type: "2d", format: R32_SFLOAT, extent: [2, 2], levels: 2}, sampler: {filter: linear, mipmap_mode: linear, reduction: max}}
      - {binding: 2, type: f32, size: 64, data: blobs/4d006976636a8696d909a630a4081aad4d7c50f8, expected: blobs/5fc605c65ffa3b09a2d9f46cf2b3210551300f25, shape: [8, 2]}
# Written by tracetool; checksum e7d83d4e
