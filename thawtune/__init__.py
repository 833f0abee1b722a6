"""thawtune finds how to fine-tune an image classifier.

Names are imported on first use, because torch, Ray and Composer take seconds to load.
"""

import lazy_loader

__version__ = "0.7.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
