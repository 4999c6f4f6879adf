"""The names of `occrl.matching`, whose source the build places in `matching` here."""

from .matching import *  # noqa: F403
from .matching import __all__ as __all__
from .matching import __version__ as __version__
