"""Fitted estimators and pipelines, read into the forms that attacks and proofs work on."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
