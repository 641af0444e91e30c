"""One module for each family of routes. Each lists its own in `ENDPOINTS`."""

import importlib
import pkgutil

from scorer.server.endpoint import Endpoint


def all_endpoints() -> list[Endpoint]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return [endpoint for module in modules for endpoint in module.ENDPOINTS]
