"""Libraries that only some tests of a module need, imported when a test first uses them."""

import importlib


class Library:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith(("_", "pytest")):
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


cloudpickle, pd, sm = map(Library, ("cloudpickle", "pandas", "statsmodels.api"))
