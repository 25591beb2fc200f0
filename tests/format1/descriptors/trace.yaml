format: 1
dispatches:
  - name: overlapping_ranges
    shader: shaders/d1bed67c3f5d48a2.spv
    subgroup_size: 8
    full_subgroups: true
    groups: [1, 1, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    memory:
      - {size: 512, data: blobs/8219cc29c55a78c37d2b7bd6344d8a90eaed48c8, expected: blobs/dd7f9e5f8b9e81ac558a1f78ba8741405d1fd57d}
    buffers:
      - {binding: 0, size: 128, data: blobs/231d9f0bffcdd47ef0218c823236a3a34ca6fd96}
      - {binding: 1, size: 128, data: blobs/ab2457c4db2ed43491ca227b07c5fd738d615f9a}
      - {binding: 2, memory: 0, offset: 256, size: 256}
      - {binding: 3, memory: 0, offset: 0, size: 512}
  - name: arrays
    shader: shaders/65b9019d79940b13.spv
    subgroup_size: 8
    full_subgroups: true
    push_constants: {type: u32, values: [3, 1]}
    groups: [1, 1, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    buffers:
      - {binding: 0, size: 128, data: blobs/437cea1d672aa1dc3fb269eb9d7b6e73eec1f5a0}
      - {binding: 0, element: 1, size: 128, data: blobs/7c39f2de7a5b43d4d2486023b3f6ad87f9028b0f}
      - {binding: 0, element: 2, size: 128, data: blobs/7078090c618b129d4e3290f8a938590260c26c8a}
      - {binding: 0, element: 3, size: 128, data: blobs/437cea1d672aa1dc3fb269eb9d7b6e73eec1f5a0}
      - {binding: 1, size: 256, data: blobs/d303a8a322aa45a922246c2c6c89bb12a1b79be0, expected: blobs/d68efb7b763bdbe37b56dc792a251e6169fe4cfe}
  - name: null_descriptors
    shader: shaders/20ee5813b4e9715a.spv
    subgroup_size: 8
    full_subgroups: true
    groups: [1, 1, 1]
    recorded_on: {device: "llvmpipe (LLVM 23.1.1, 256 bits)", driver: llvmpipe, driver_version: "Mesa 26.2.3 (LLVM 23.1.1)", api_version: "1.4.354", executed: native}
    buffers:
      - {binding: 0, size: 128, data: blobs/d558fb9b911d1bddc61d9b93049878a3a3fb4ca0}
      - {binding: 1, size: 128, data: blobs/6ec3440868a4c70cc2343d22883a069dcb88cf48}
      - {binding: 2, size: 256, data: blobs/7dc4b1d040798bd46d7eeb17ae3d8c6d1dab1160, expected: blobs/2693ac9eb69d3604edd9a6cfa2f9f917c50e79a6}
      - {binding: 3, size: 0}
