"""The boundary to the operating system. Nothing outside this package asks which one it runs on.

This module has files, processes and limits; `transport` has the connection to the capture layer, `layers` its
registration with the Vulkan loader, `forks` helper processes, and `sandbox` Linux's confinement.
"""

import sys

if sys.platform == "win32":
    from tracetool.system.windows import *  # noqa: F403
else:
    from tracetool.system.posix import *  # noqa: F403

CAN_CAPTURE = sys.platform in ("linux", "win32")
OWN_CERTIFICATE_STORE = {"win32": "Windows's certificate store", "darwin": "the keychain"}.get(sys.platform)
"""Where the system judges a server's certificate itself, and no file of certificates counts."""
CAN_FORK_HELPERS = CAN_CONFINE = sys.platform == "linux"
