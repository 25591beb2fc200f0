"""Wraps a bug in tracetool as an InternalError, so that neither the shader nor the driver is blamed."""

import os

from tracetool.errors import InternalError


def internal_error(error: Exception) -> InternalError:
    """Names the exception and its place. Reasons end up in traces, so the place has no folder."""
    import traceback

    place = traceback.extract_tb(error.__traceback__)[-1]
    return InternalError(f"{type(error).__name__}: {error} ({os.path.basename(place.filename)}:{place.lineno})")
