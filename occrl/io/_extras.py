"""Libraries that only some data needs, and that a plain install leaves out."""

import importlib
from types import ModuleType


class MissingExtraError(ModuleNotFoundError):
    """An optional dependency is not installed. The message says how to get it."""


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}; install it with `pip install 'occrl[{extra}]'`"
        ) from error
