"""Compare data sets, learn from groups of rows and test dependence, with kernel mean embeddings.

The public names are in __init__.pyi. They load on first use, so importing costs almost nothing.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name != "nn"]  # `import *` must not need PyTorch
