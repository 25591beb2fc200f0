format: 1
description: "The cases of tests/nvidia/cases.py, on random numbers"
dispatches:
  - name: f16-rows
    shader: shaders/a44624a57ffc93c6.spv
    groups: [3, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [96, 24], size: 4608, data: blobs/c242554580b11c5cfa8cb751d96da2ea4e56b178}
      - {binding: 1, type: f16, shape: [40, 24], size: 1920, data: blobs/c07f2f1eda90fe0bcc109df656f3feb7b1d63300}
      - {binding: 2, type: f16, size: 80, data: blobs/1702b5b8cd6914b2ddf54d2cba415e2cb59f2e56}
      - {binding: 3, type: f16, shape: [96, 40], size: 7680, data: blobs/e246b7e7703d81e5b8010cf41cbdc1748d297dfe, expected: blobs/e8925edc518d2b9a6b756e5dc495e359fa2e4c3b}
  - name: f16-transposed
    shader: shaders/c467453f59bd2d1c.spv
    groups: [3, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [96, 24], size: 4608, data: blobs/c242554580b11c5cfa8cb751d96da2ea4e56b178}
      - {binding: 1, type: u32, size: 32768, data: blobs/a3e29495d3afb7a167f51e7fce6e7f274f20ef67, optimal: [{offset: 0, size: 32768, rows: 24, columns: 40, type: f16, layout: training}]}
      - {binding: 2, type: f16, size: 80, data: blobs/1702b5b8cd6914b2ddf54d2cba415e2cb59f2e56}
      - {binding: 3, type: f16, shape: [96, 40], size: 7680, data: blobs/e246b7e7703d81e5b8010cf41cbdc1748d297dfe, expected: blobs/e8925edc518d2b9a6b756e5dc495e359fa2e4c3b}
  - name: "e4m3"
    shader: shaders/38252a19a47adbac.spv
    groups: [3, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [96, 24], size: 4608, data: blobs/c242554580b11c5cfa8cb751d96da2ea4e56b178}
      - {binding: 1, type: u32, size: 16384, data: blobs/0b9ebbec453859a65c23d35a05c2ba5f645119b0, optimal: [{offset: 0, size: 16384, rows: 40, columns: 24, type: e4m3, layout: inferencing}]}
      - {binding: 2, type: f16, size: 80, data: blobs/1702b5b8cd6914b2ddf54d2cba415e2cb59f2e56}
      - {binding: 3, type: f16, shape: [96, 40], size: 7680, data: blobs/e246b7e7703d81e5b8010cf41cbdc1748d297dfe, expected: blobs/4da039fa4cef95e4721f6d49789e5a939139746b}
  - name: "e5m2"
    shader: shaders/6ad8457f79486c57.spv
    groups: [3, 1, 1]
    recorded_on: &device0 {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, type: f16, shape: [96, 24], size: 4608, data: blobs/c242554580b11c5cfa8cb751d96da2ea4e56b178}
      - {binding: 1, type: u32, size: 16384, data: blobs/acdd3d088f5a990b066175a9ce51bb5d674352e5, optimal: [{offset: 0, size: 16384, rows: 40, columns: 24, type: e5m2, layout: training}]}
      - {binding: 2, type: f16, size: 80, data: blobs/1702b5b8cd6914b2ddf54d2cba415e2cb59f2e56}
      - {binding: 3, type: f16, shape: [96, 40], size: 7680, data: blobs/e246b7e7703d81e5b8010cf41cbdc1748d297dfe, expected: blobs/3ed0349cb41f860f6161580ec2b5f061f53f33f6}
  - name: quantized
    shader: shaders/3ba286ab1c2da84c.spv
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f32, shape: [96, 32], size: 12288, data: blobs/4e3179b94fc8fa89bd9d68a448fc6b24b927b569}
      - {binding: 1, type: s8, shape: [16, 32], size: 512, data: blobs/ed8356036dbd408e14c3d3622b2fc3be6ad5bd63}
      - {binding: 2, type: s32, size: 64, data: blobs/82823ceca82ef1f039260c764103240bf55fa4a2}
      - {binding: 3, type: s32, shape: [96, 16], size: 6144, data: blobs/fd01594a3195638d5dc702725dd911c2bf41ec37, expected: blobs/0737f03ec8050671d11a729fbd2832e3231fb392}
  - name: materials
    shader: shaders/afb50d8772616c01.spv
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [96, 16], size: 3072, data: blobs/6f2029df961ce91e632b74b80de936b6db1f077f}
      - {binding: 1, type: f16, shape: [5, 16, 16], size: 2560, data: blobs/438f73c65172ec02f311e006f9f1ed74aafaecda}
      - {binding: 2, type: f16, shape: [96, 16], size: 3072, data: blobs/aae9f164c4ba4a3f9bae88f07bc4df6042b4d7d0, expected: blobs/e4120b0f2ae5c82f7b7dfeb4e7d79d129903c7f5}
  - name: addresses
    shader: shaders/c298996642c21515.spv
    push_constants: {type: u32, values: [1048576, 0, 2097152, 0, 3145728, 0]}
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [32, 16], size: 1024, address: 0x100000, data: blobs/7fa4317fa61379b3fb6587b67246a2cee06665ca, expected: blobs/7fa4317fa61379b3fb6587b67246a2cee06665ca}
      - {binding: 1, type: f16, shape: [16, 16], size: 512, address: 0x200000, data: blobs/671498157d7ef534a351159ab2fc9f8e35e6dd11, expected: blobs/671498157d7ef534a351159ab2fc9f8e35e6dd11}
      - {binding: 2, type: f16, shape: [32, 16], size: 1024, address: 0x300000, data: blobs/d6fd9de5bccf223f523b316c9cd1cf9a9d87ea42, expected: blobs/46b10ea3998fbaa701d6555e3149c73951db7e3a}
  - name: gradient-f16
    shader: shaders/32ffb5abb8d0fde6.spv
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f16, shape: [96, 8], size: 1536, data: blobs/9f7b30079fdcb51cbe7137ea95fed92abe6d7299}
      - {binding: 1, type: f16, shape: [96, 24], size: 4608, data: blobs/bec52d9d8fc4e4818f0b015633539010d15e639f}
      - {binding: 2, type: f16, size: 16, data: blobs/e572dff82304700b856a555ac3a4558d0df3646a, expected: blobs/c0f956058d1d19c809d195eabb8e1715a6c3418e}
      - {binding: 3, type: f16, size: 32768, data: blobs/1072154f0d8409386b3e3764dbdf7cf742a56272, expected: blobs/2595ab6e1998ec45591304a6f3184f3664c007dd, optimal: [{offset: 0, size: 32768, rows: 5, columns: 24, type: f16, layout: training}]}
  - name: softmax-subgroup
    shader: shaders/8c3c31cb3b68774e.spv
    subgroup_size: 32
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f32, shape: [6, 16, 16], size: 6144, data: blobs/e57a1466ae17b0ad132f06caaf26336759db95bf}
      - {binding: 1, type: f32, shape: [6, 16, 16], size: 6144, data: blobs/fd01594a3195638d5dc702725dd911c2bf41ec37, expected: blobs/8dc95bd9511b9e36e1809d7e687a167e82bd1ff1}
  - name: softmax-workgroup
    shader: shaders/eb25f51be7557e5a.spv
    subgroup_size: 32
    groups: [3, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f32, shape: [3, 32, 32], size: 12288, data: blobs/4e3179b94fc8fa89bd9d68a448fc6b24b927b569}
      - {binding: 1, type: f32, shape: [3, 32, 32], size: 12288, data: blobs/819ad8f20ee2578f84eeb28b4aa852458c066911, expected: blobs/2537b6014ec8c6cac54190c737a1a4a1c5a2507e}
  - name: "norms"
    shader: shaders/9cab1083eaa24115.spv
    subgroup_size: 32
    groups: [1, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: f32, shape: [16, 16], size: 1024, data: blobs/c1ef42be3c4dcae43bbca4cf9ec04d90efce7e59}
      - {binding: 1, type: f32, size: 64, data: blobs/4d006976636a8696d909a630a4081aad4d7c50f8, expected: blobs/9e58103e2a6ebedb6376111ec0d2f30b99ad9525}
  - name: quantized-product
    shader: shaders/8949594e700d670f.spv
    subgroup_size: 32
    groups: [6, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 0, type: u32, shape: [45, 10], size: 1800, data: blobs/513d14a9ca60cb4e75b27a5b506619f8996dcb05}
      - {binding: 1, type: f16, shape: [70, 80], size: 11200, data: blobs/a64152be51e1fe3a6c773e43ff8fd2b577609d8d}
      - {binding: 2, type: f16, size: 32, data: blobs/636656e7552875afc1afced1c8cdd98967dfb141}
      - {binding: 3, type: f32, shape: [45, 70], size: 12600, data: blobs/d22348f3bb1b7210d5ee2c8fa6b29c17ebdaf6d4, expected: blobs/8a049aeec68b8437b452293b9f3a665193fb90ff}
