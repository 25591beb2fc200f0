"""Measures how a device adds up the products of a matrix multiply-add."""
