"""Apply the function of tests/platforms/gpus.py that STAND_IN names, once a process starts CUDA."""

import importlib.machinery
import os
import sys
from pathlib import Path


class AfterDriver(importlib.machinery.SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "tracker._runtime.driver":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        sys.path.append(str(Path(__file__).parents[3]))
        getattr(importlib.import_module("tests.platforms.gpus"), os.environ["STAND_IN"])()


sys.meta_path.insert(0, AfterDriver)
