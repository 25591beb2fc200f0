format: 1
description: "A product of workgroup scope, whose workgroup size is the WorkgroupSize built-in over LocalSize 1 1 1. NVIDIA 580.178.04 dies of SIGFPE. The expected values are NumPy's."
dispatches:
  - name: workgroup-size
    shader: shaders/f81f6a4c0fa6fe5a.spv
    specialization: {0: 128, 1: 64, 2: 32, 3: 32, 4: 0, 5: 2}
    push_constants: {type: u32, values: [64, 64]}
    groups: [2, 2, 1]
    buffers:
      - {binding: 0, type: f16, shape: [128, 64], size: 16384, data: blobs/34964a20154e2754d84e54fd1c1271450b50c292}
      - {binding: 1, type: f16, shape: [64, 64], size: 8192, data: blobs/0f7272bab5e888d2a895ec3a00ad80a9221e29d1}
      - {binding: 2, type: f32, shape: [128, 64], size: 32768, data: blobs/5e4eb34254a8a6bd5df63933c06cfc9728a9ad5f}
      - {binding: 3, type: f32, shape: [128, 64], size: 32768, data: blobs/91fa932d5168fbfb6c71a743f49ffe7c5a2679c7, expected: blobs/44c666ded2d059de54382ea29b7c953447d5230a}
