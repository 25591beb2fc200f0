format: 1
description: "Sums of the rows of a 16×16 accumulator, shrunk by the fuzzer. Lavapipe 26.2.3 gets the lower half wrong. The expected values are NumPy's."
dispatches:
  - name: row-sums
    shader: shaders/ee3b3ba8b094fc16.spv
    subgroup_size: 8
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, type: f16, size: 512, data: blobs/3769acc6fb8e463c735d3c4d265218c35c06573c}
      - {binding: 1, type: f16, size: 512, data: blobs/cf30f79beab7fc229a1b7392d2167034c61564c2, expected: blobs/b9fb3440d19b1b1b49f5d65089c408de79daa789}
