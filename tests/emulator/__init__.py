"""A GPU on the CPU, for tests: it runs the real kernels, launchers and arena. It never ships."""

from tests.emulator.device import EmulatedDevice

__all__ = ["EmulatedDevice"]
