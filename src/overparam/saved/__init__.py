"""A model that leaves the tool: ``model.json``, and its predictions for new rows."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
