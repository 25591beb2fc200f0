format: 1
description: "Cases of the suite that use VK_NV_cooperative_matrix2, as an NVIDIA GPU computed them."
dispatches:
  - name: tensor-f16-constant-clipped.A-16x16
    shader: shaders/d2b42f82f4d7bb02.spv
    specialization: {0: 32, 1: 16, 2: 16, 3: 1, 4: 1, 10: 0}
    subgroup_size: 32
    push_constants: {type: u32, values: [21, 27, 30, 672, 46812]}
    groups: [12, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: s32, shape: [12, 6], size: 288, data: blobs/89b800f4747f0f698d7824a742c646a3ac8fba1c}
      - {binding: 1, type: f16, size: 1344, data: blobs/eea6c5bd2a4383a42efb6634ad11481b3a103469}
      - {binding: 2, type: f16, shape: [16, 16], size: 512, data: blobs/740da0d361eb5c440f6c8d6569feff1a3e8fd405}
      - {binding: 3, type: f16, shape: [12, 16, 16], size: 6144, data: blobs/caf48c29929c92c38eb247e462b0b864b087aa14, expected: blobs/b256d7d40cee82957b0ee763f2421b1f8299bf67}
      - {binding: 4, type: f16, shape: [12, 672], size: 16128, data: blobs/31719e9fe0f8469598d6293083e7989210c27975, expected: blobs/c9a7c0e98b3c88693a8d15f4c4cc82a8cdb20f06}
  - name: tensor-f16-reflect.A-16x16
    shader: shaders/d2b42f82f4d7bb02.spv
    specialization: {0: 32, 1: 16, 2: 16, 3: 4, 4: 0, 10: 0}
    subgroup_size: 32
    push_constants: {type: u32, values: [21, 27, 30, 672, 50937]}
    groups: [12, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: s32, shape: [12, 6], size: 288, data: blobs/aed8b649b231372dcd55ddf720a2195d04bdcd67}
      - {binding: 1, type: f16, size: 1344, data: blobs/e550307aca63b6f244b68c9dfb980947630a06ba}
      - {binding: 2, type: f16, shape: [16, 16], size: 512, data: blobs/52956ca333655dc68d3b879b8f31e90a3fd76c44}
      - {binding: 3, type: f16, shape: [12, 16, 16], size: 6144, data: blobs/7f156b48b365e095537e03e30090e724f3a64b98, expected: blobs/84d46bed35143b6eae5e9a94e7d98dc535b91213}
      - {binding: 4, type: f16, shape: [12, 672], size: 16128, data: blobs/fe5afaaef86e8ad839650b35954f7c065cfab6ff, expected: blobs/941e187f68aad4847d92be08e5ae0e65e842ccf6}
  - name: tensor-f16-transposed.A-16x16
    shader: shaders/d2b42f82f4d7bb02.spv
    specialization: {0: 32, 1: 16, 2: 16, 3: 0, 4: 2, 10: 0}
    subgroup_size: 32
    push_constants: {type: u32, values: [21, 27, 30, 672, 50043]}
    groups: [12, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: s32, shape: [12, 6], size: 288, data: blobs/73f9b5d97bd77bbce1a95cac5c4eb7ad724a5d0c}
      - {binding: 1, type: f16, size: 1344, data: blobs/bf1ff1e8b7c7b20fa43f0d6bdb5abff5eb0968d3}
      - {binding: 2, type: f16, shape: [16, 16], size: 512, data: blobs/309ff5f789fd0ab68bcbc7d94e400fd5c4eb3a6e}
      - {binding: 3, type: f16, shape: [12, 16, 16], size: 6144, data: blobs/9b35d78adfd4c8d28a5eb5619c266cfd91ec7337, expected: blobs/65f12de563c92a1a123b32a1be1faf035f796a13}
      - {binding: 4, type: f16, shape: [12, 672], size: 16128, data: blobs/48ed04417db35f810ee7a22f1e414d40f07b1206, expected: blobs/abd3b230b1496c50d0647a73d3007ddea99bd29e}
  - name: tensor-image-f16.accumulator-32x32-workgroup
    shader: shaders/c87fc53acf0ae952.spv
    specialization: {0: 256, 1: 32, 2: 32, 10: 2}
    push_constants: {type: u32, values: [19, 11, 37, 1, 2, 3]}
    groups: [1, 1, 1]
    recorded_on: &device0 {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [19, 11, 37], size: 15466, data: blobs/a1c4538890df02c6c08893f9cbe7cd5917f938cb}
      - {binding: 1, type: f16, shape: [3, 32, 32], size: 6144, data: blobs/571d453f2a7cfce168cead162b80c36be0b9099a, expected: blobs/113e28c5c9e576f7bee3c7ccee74c152cbe095fd}
      - {binding: 2, type: f16, shape: [19, 11, 37], size: 15466, data: blobs/78f8e7e0ba4913f3f959de5c4befbce2ac586eb8, expected: blobs/e53e04fbe02868c1859a75c5c89e9425dd0f7651}
  - name: tensor-decode-f32.accumulator-16x16
    shader: shaders/7970c66357a2d996.spv
    specialization: {0: 32, 1: 16, 2: 16, 10: 2}
    subgroup_size: 32
    push_constants: {type: u32, values: [22, 28, 3, 5]}
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: u32, shape: [11, 7, 2], size: 616, data: blobs/63f858d251d4aceeebf7dd5eaef9a65b8780c9ae}
      - {binding: 1, type: f32, shape: [16, 16], size: 1024, data: blobs/1d3eb493fa75fee4a7df145de5574d0f45004294, expected: blobs/7d6b7272424a9b0c282eb1b707a7145cc932c3d7}
  - name: reduce-f16.accumulator-32x32-workgroup
    shader: shaders/f7484f90d2498880.spv
    specialization: {0: 256, 1: 32, 2: 32, 10: 2}
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [2, 32, 32], size: 4096, data: blobs/7df5033615571a4f11aa226710617a599c8c3478}
      - {binding: 1, type: f16, shape: [3, 32, 32], size: 6144, data: blobs/f6c2cff3312b74271ac7cf02aacc4cfce6d18cc8, expected: blobs/5e7d508d65bcfae552f3226f2dab5d5289e70cec}
  - name: per-element-f16.accumulator-16x16
    shader: shaders/2c7ecdaf61066116.spv
    specialization: {0: 32, 1: 16, 2: 16, 10: 2}
    subgroup_size: 32
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [2, 16, 16], size: 1024, data: blobs/af5d928e77774b074e3e4c6eb9d7d68c51ddfa1e}
      - {binding: 1, type: f16, shape: [2, 16, 16], size: 1024, data: blobs/b98aabc3b0143d5dcc3d84970e18cedc9ec9ef2b, expected: blobs/2a3119141a0a487307fd7e7b1f2a1bcb60dee210}
  - name: change-use-f16.accumulator-16x16
    shader: shaders/bf8b3235c7b74d2a.spv
    specialization: {0: 32, 1: 16, 2: 16, 10: 2}
    subgroup_size: 32
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [2, 16, 16], size: 1024, data: blobs/f5680231f1541fd6bdd56c93c3aa1f4b814a8e65}
      - {binding: 1, type: f16, shape: [3, 16, 16], size: 1536, data: blobs/e3929eefe298d3ae9d0396eb8dab596082a25b29, expected: blobs/d6fc52709f7877de6f4cfdc6166c435dc419cd37}
