"""The library's own exception."""


class CudaError(RuntimeError):
    """CUDA was asked for and cannot be used, or the driver reported a failure."""
