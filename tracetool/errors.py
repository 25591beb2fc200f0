"""The failures that users are told about in one line, without a traceback."""


class TracetoolError(Exception):
    """Wrong usage or bad input. The message says what is wrong, where, and what to do."""


class TraceError(TracetoolError):
    """A trace that cannot be read."""


class SpirvError(TraceError):
    """A shader that is not well-formed SPIR-V."""


class UnsupportedError(TracetoolError):
    """Valid input that cannot be run faithfully here. Within a dispatch, it becomes the verdict `unsupported`."""


class NoExecutionError(UnsupportedError):
    """The driver takes work and runs none of it, as over a DRM shim."""


class InternalError(Exception):
    """A bug in tracetool. It says nothing about the user's trace or driver, and its message says so."""

    def __str__(self) -> str:
        return f"internal error in tracetool, not in the trace or the driver: {super().__str__()}. Please report it"
