format: 2
description: "All invocations add up the same null-terminated list of three nodes. The expected values are NumPy's."
dispatches:
  - name: list-walk
    shader: shaders/f4020c5215617461.spv
    push_constants: {type: u32, values: [1048576, 32512]}
    groups: [1, 1, 1]
    memory:
      - {size: 32, data: blobs/2ada83c1819a5372dae1238fc1ded123c8104fda, expected: blobs/b4a06471682389f59b61a277788c0d28381b7f2b}
      - {size: 48, data: blobs/5b239273383181d9fa360a53f698dc90f0c4aaf6, address: 0x7f0000100000}
    buffers:
      - {binding: 0, type: u32, size: 32, memory: 0}
# Written by tracetool; checksum d5b6d0c7
