"""What the package's other kernels share with the matchers. None of it is public.

It is apart from `__init__`, because it imports torch.
"""

from . import _cuda as cuda
from ._backend import PACKAGE, core, thread_limit
from ._errors import avoids
from ._tensors import needs_dispatch, tensor_threads, view

__all__: list[str] = []
