"""The field of a tensor layout or view that each instruction sets from its operands as they are."""

SET_FIELDS = {
    "OpTensorLayoutSetBlockSizeNV": "block",
    "OpTensorLayoutSetStrideNV": "stride",
    "OpTensorLayoutSetClampValueNV": "clamp",
    "OpTensorViewSetStrideNV": "stride",
    "OpTensorViewSetClipNV": "clip",
}
