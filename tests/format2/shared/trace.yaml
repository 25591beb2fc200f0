format: 2
dispatches:
  - {shader: add.comp, groups: [1, 1, 1], buffers: [{binding: 0, name: sum, size: 4, expected: [3]}]}
  - {shader: add.comp, groups: [1, 1, 1], buffers: [{binding: 0, name: sum, expected: [6]}]}
