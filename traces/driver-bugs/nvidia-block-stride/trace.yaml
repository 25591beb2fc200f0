format: 1
description: "A tensor of 25 columns in blocks of 4 has a stride of 7 blocks. NVIDIA 580.178.04 takes 6. The expected values are NumPy's."
dispatches:
  - name: partial-block
    shader: shaders/7970c66357a2d996.spv
    specialization: {0: 32, 1: 16, 2: 16, 10: 2}
    subgroup_size: 32
    push_constants: {type: u32, values: [22, 25, 3, 5]}
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, type: u32, shape: [11, 7, 2], size: 616, data: blobs/63f858d251d4aceeebf7dd5eaef9a65b8780c9ae}
      - {binding: 1, type: f32, shape: [16, 16], size: 1024, data: blobs/1d3eb493fa75fee4a7df145de5574d0f45004294, expected: blobs/7d6b7272424a9b0c282eb1b707a7145cc932c3d7}
