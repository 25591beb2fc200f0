format: 1
description: "A capture of tests/apps/trainer.py: a network of two layers, then two steps of training"
dispatches:
  - shader: shaders/5b1a69598d57ad8c.spv
    subgroup_size: 32
    full_subgroups: true
    groups: [2, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/555b699a5bfdcaf714258370ed216f1cad434252}
      - {binding: 1, size: 32768, data: blobs/977f431522b69cf66ae3f79ef00bcc029248b391, optimal: [{offset: 128, size: 2048, rows: 40, columns: 24, type: e4m3, layout: inferencing}, {offset: 8320, size: 2048, rows: 40, columns: 24, type: e4m3, layout: inferencing}, {offset: 16384, size: 640, rows: 8, columns: 40, type: f16, layout: inferencing}, {offset: 24576, size: 640, rows: 8, columns: 40, type: f16, layout: inferencing}]}
      - {binding: 2, size: 1024, data: blobs/d6fd9de5bccf223f523b316c9cd1cf9a9d87ea42, expected: blobs/c2dac381c1477ffb827713de4c34361172e09b89}
  - shader: shaders/5565ad83cc2ebe24.spv
    subgroup_size: 32
    full_subgroups: true
    groups: [2, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/555b699a5bfdcaf714258370ed216f1cad434252}
      - {binding: 1, size: 16384, data: blobs/c3ce7c63179e019fd7ee3958cda5766c5100b4d0, expected: blobs/cc9bf490e2601d9136f020e0c2012f10604a3613, optimal: [{offset: 0, size: 1280, rows: 12, columns: 24, type: f16, layout: training}, {offset: 8192, size: 1280, rows: 12, columns: 24, type: f16, layout: training}]}
      - {binding: 2, size: 3072, data: blobs/aae9f164c4ba4a3f9bae88f07bc4df6042b4d7d0, expected: blobs/e4355b18149a9a208168ad1a6893929ee5bc2683}
  - shader: shaders/6310ebe1944245b6.spv
    subgroup_size: 32
    full_subgroups: true
    groups: [128, 1, 1]
    recorded_on: {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 1, size: 16384, data: blobs/0536c1465df49e27dafdc1bbbd01fa64be3a1b2e, expected: blobs/fa2597e7e76d317f17ea10d0db730a807fcb9300}
  - shader: shaders/5565ad83cc2ebe24.spv
    subgroup_size: 32
    full_subgroups: true
    groups: [2, 1, 1]
    recorded_on: &device0 {device: "NVIDIA H200", driver: NVIDIA, driver_version: "580.178.04", api_version: "1.4.312", executed: native}
    buffers:
      - {binding: 0, size: 3072, data: blobs/555b699a5bfdcaf714258370ed216f1cad434252}
      - {binding: 1, size: 16384, data: blobs/d9518011d39aac44448130a702c3603239fb7ac4, expected: blobs/c9a2da9fa25db0c3eb7a29cd20b447b38f8abc8b, optimal: [{offset: 0, size: 1280, rows: 12, columns: 24, type: f16, layout: training}, {offset: 8192, size: 1280, rows: 12, columns: 24, type: f16, layout: training}]}
      - {binding: 2, size: 3072, data: blobs/e4355b18149a9a208168ad1a6893929ee5bc2683, expected: blobs/5653029df077cdcc12e77a9a60d943282cbd9b31}
  - shader: shaders/6310ebe1944245b6.spv
    subgroup_size: 32
    full_subgroups: true
    groups: [128, 1, 1]
    recorded_on: *device0
    buffers:
      - {binding: 1, size: 16384, data: blobs/a048d318ac2cda117404278a442cf1ad8c3e28c7, expected: blobs/97788f26b70cc58c1843a4e49d996c3140a95e26}
