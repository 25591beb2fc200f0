"""Feeds dispatches with what earlier ones wrote: for `replay --chain`, and for buffers that a trace names."""

from tracetool.workflows.chain.shared_buffers import resolved

__all__ = ["resolved"]
