"""Training on `Model.fit`: recipes, callbacks and the run that joins them.

Names load on first use, so that registering the optimizer with Keras imports nothing else.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
