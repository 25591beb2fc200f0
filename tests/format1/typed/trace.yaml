format: 1
description: Every way of typing a trace
x-raw: &raw {data: b.bin, type: s32}
dispatches:
  - name: mix
    shader: mix.comp
    defines: {TYPE: int}
    entry: main
    specialization: {2: 5e-1}
    push_constants: [{type: u32, values: [4]}, {type: float32, values: [3]}]
    robust: [buffers]
    groups: [1]
    buffers:
      - {binding: 0, data: a.npy}
      - {<<: *raw, binding: 1}
      - {set: 1, binding: 0, values: [100, 0, 0, "bits:0x7fc00001"]}
      - {binding: 2, size: 0x10, shape: [2, 2], expected: [105.5, 98.5, 115.5, 96.5]}
