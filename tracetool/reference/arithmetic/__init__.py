"""Bit-exact models of how devices compute a matrix multiply-add. docs/models.md describes them."""
