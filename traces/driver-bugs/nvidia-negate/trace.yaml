format: 1
description: "max(-m, 1) + 2 on the elements of an s8 matrix. The expected values are NumPy's."
dispatches:
  - name: negate
    shader: shaders/c6e445a9cf562a80.spv
    subgroup_size: 32
    groups: [1, 1, 1]
    buffers:
      - {binding: 0, type: s8, size: 1024, data: blobs/ab9fad024a6fe082ccdc36fb55b630551c9e4003}
      - {binding: 1, type: s8, size: 1024, data: blobs/855f397d8b107029fd0d551e4869a8e61dd6a98f, expected: blobs/11608d682c4fc0d497b4d92de2ebb4b29658b78f}
