"""CUDA, for code that must not import torch."""

import sys
from types import ModuleType


def torch_cuda() -> ModuleType | None:
    """If this process has used it. Imports nothing: without torch there is no CUDA work."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None
