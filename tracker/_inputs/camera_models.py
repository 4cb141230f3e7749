"""The lens models that a `Camera` takes, brought to the one form that the back ends know."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from tracker._contract.checks import choice, number
from tracker._contract.settings import Lens

_LENGTHS = {"pinhole": (4, 5, 8, 12, 14), "fisheye": (4,)}
_PARAMETERS = {"double-sphere": "xi, alpha", "extended-unified": "alpha, beta"}
# What Kalibr and Basalt call them.
_OTHER_NAMES = {
    **dict.fromkeys(("radtan", "pinhole-radtan", "pinhole-radtan8"), "pinhole"),
    **dict.fromkeys(("equidistant", "pinhole-equi", "kb4"), "fisheye"),
    **dict.fromkeys(("ds", "ds-none"), "double-sphere"),
    **dict.fromkeys(("eucm", "eucm-none"), "extended-unified"),
}
_ANGLES = np.linspace(0, math.pi, 4096, endpoint=False)
# Of those angles. A fitted rational model may have a pole that a zero all but cancels, and so
# brief a fall is not where the lens ends.
_MIN_FALL = 32


def read_model(model: Any) -> str:
    if isinstance(model, str) and model in _OTHER_NAMES:
        raise ValueError(
            f"model must be {_OTHER_NAMES[model]!r} for what Kalibr or Basalt calls {model!r}"
        )
    return choice("model", model, (*_LENGTHS, *_PARAMETERS))


def check_distortion(given: NDArray[np.float64], model: str) -> None:
    """With no coefficients, a polynomial model has no distortion."""
    lengths = (0, *_LENGTHS[model]) if model in _LENGTHS else (2,)
    if given.size not in lengths or given.size not in given.shape:
        if model in _LENGTHS:
            wanted = f"has a row of {' or '.join(map(str, lengths[1:]))} coefficients"
        else:
            wanted = f"needs ({_PARAMETERS[model]}), the first two of Kalibr's intrinsics"
        raise ValueError(
            f"camera distortion has shape {given.shape}, but a {model} camera {wanted}"
        )
    if model in _PARAMETERS:
        _unified(given.ravel().tolist(), model)


def make_lens(matrix: NDArray[np.float64], distortion: NDArray[np.float64], model: str) -> Lens:
    (fx, skew, cx), (_, fy, cy), _ = matrix.tolist()
    given, fisheye = distortion.tolist(), model != "pinhole"
    pinhole = [] if fisheye else given
    k1, k2, p1, p2, k3, k4, k5, k6, *prism, tx, ty = pinhole + [0.0] * (14 - len(pinhole))
    shear = np.array([[1, skew / fx, 0], [0, 1, 0], [0, 0, 1]])
    untilt = tuple(np.linalg.inv(shear @ _tilt(tx, ty)).ravel().tolist())
    lens = Lens((fx, fy), (cx, cy), untilt, fisheye=fisheye)
    if model in _PARAMETERS:
        xi, alpha, beta = _unified(given, model)
        focal = fx / (1 + xi), fy / (1 + xi)
        return lens._replace(focal=focal, unified=True, xi=xi, alpha=alpha, beta=beta)
    numerator, denominator = tuple(given) if fisheye else (k1, k2, k3, 0.0), (k4, k5, k6)
    return lens._replace(
        numerator=numerator,
        denominator=denominator,
        tangential=(p1, p2),
        prism=tuple(prism),
        reach=_reach(numerator, denominator, fisheye),
    )


def _unified(given: list[float], model: str) -> tuple[float, float, float]:
    """Return xi, alpha and beta."""
    xi, alpha, beta = (*given, 1) if model == "double-sphere" else (0, *given)
    among = f"of the {model} distortion ({_PARAMETERS[model]})"
    if beta <= 0:
        raise ValueError(f"beta {among} must be above 0, not {beta}")
    xi = number(f"xi {among}", xi, -1, 1, open_low=True)
    return xi, number(f"alpha {among}", alpha, 0, 1), beta


def _tilt(tx: float, ty: float) -> NDArray[np.float64]:
    """The projection onto a sensor that is turned about its x and y axes."""
    cos_x, sin_x, cos_y, sin_y = math.cos(tx), math.sin(tx), math.cos(ty), math.sin(ty)
    return np.array(
        [[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]]
    )


def _reach(numerator: tuple[float, ...], denominator: tuple[float, ...], fisheye: bool) -> float:
    """The radius at which the image folds back, or else the last that the model has."""
    radii = _ANGLES if fisheye else np.tan(_ANGLES[: len(_ANGLES) // 2])
    with np.errstate(all="ignore"):
        images = radii * polyval(radii**2, (1, *numerator)) / polyval(radii**2, (1, *denominator))
    later = images[np.minimum(np.arange(len(radii) - 1) + _MIN_FALL, len(radii) - 1)]
    folds = np.flatnonzero((images[1:] < images[:-1]) & (later < images[:-1]))
    return float(radii[folds[0] + 1 if len(folds) else -1])
