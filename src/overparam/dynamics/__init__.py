"""Dynamical systems: NARX models, their simulation, and their error under a disturbed input."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
