"""Brute-force Hamming matching with the ratio test (Lowe 2004) and a cross-check."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.matching import MatchSettings, Pairing, Side
from tracker._cpu.pieces import pieces

_PAIRS_AT_ONCE = 1 << 22  # bounds the memory that a mask or a radius takes


def match_descriptors(pairing: Pairing, settings: MatchSettings) -> dict[str, NDArray[Any]]:
    nearest = knn_match(pairing, 1 if settings.ratio is None else 2)
    indices, distances = nearest["indices"], nearest["distances"]
    passed = distances[:, 0] <= settings.max_distance
    if settings.ratio is not None:
        passed &= distances[:, 0] < settings.ratio * distances[:, 1].astype(np.float64)
    rows = np.flatnonzero(passed).astype(np.int32)
    if settings.cross_check:
        partners = indices[rows, 0]
        backward = _nearest(_reversed(pairing), np.unique(partners), 1)["indices"]
        rows = rows[backward[partners, 0] == rows]
    partners = indices[rows, 0]
    columns = {"pairs": np.stack([rows, partners], axis=1), "distances": distances[rows, 0]}
    if pairing.query.points is not None:
        columns["query_points"] = np.asarray(pairing.query.points)[rows]
    if pairing.train.points is not None:
        columns["train_points"] = np.asarray(pairing.train.points)[partners]
    return columns


def knn_match(pairing: Pairing, k: int) -> dict[str, NDArray[Any]]:
    return _nearest(pairing, _valid_rows(pairing.query), k)


def _reversed(pairing: Pairing) -> Pairing:
    query, train = pairing.train, pairing.query._replace(points=pairing.positions)
    mask = None if pairing.mask is None else np.asarray(pairing.mask).T
    return pairing._replace(query=query, train=train, positions=query.points, mask=mask)


def _valid_rows(side: Side) -> NDArray[np.int32]:
    rows = np.arange(len(np.asarray(side.descriptors)), dtype=np.int32)
    return rows if side.valid is None else rows[side.valid]


def _nearest(pairing: Pairing, rows: NDArray[np.int32], k: int) -> dict[str, NDArray[Any]]:
    """Return the k nearest for these query rows, and no neighbours for the rest."""
    queries, candidates = np.asarray(pairing.query.descriptors), _valid_rows(pairing.train)
    indices = np.full((len(queries), k), -1, np.int32)
    distances = np.full((len(queries), k), np.inf, np.float32)
    columns = slice(len(candidates)) if pairing.train.valid is None else candidates
    trains = np.ascontiguousarray(np.asarray(pairing.train.descriptors)[columns])
    if not (len(rows) and len(trains)):
        return {"indices": indices, "distances": distances}
    for some in _in_turn(pairing, rows, trains, k):
        own, mask = queries.take(some, axis=0), _allowed(pairing, some, columns)
        bits, found = cv2.batchDistance(  # which is BFMatcher without its limit on rows
            own, trains, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=k, mask=mask
        )
        places = np.s_[some, : found.shape[1]]
        indices[places] = np.where(found < 0, -1, candidates[np.asarray(found, np.intp)])
        distances[places] = np.where(found < 0, np.inf, bits)
    return {"indices": indices, "distances": distances}


def _in_turn(
    pairing: Pairing, rows: NDArray[np.int32], trains: NDArray[np.uint8], k: int
) -> Iterator[NDArray[np.int32]]:
    """The query rows, as many at a time as Ctrl-C and memory allow."""
    row_ns = len(trains) * (8 + trains.shape[1] // 8) + 4 * (k + 16) ** 2  # measuring, ranking
    restricted = pairing.mask is not None or pairing.squared_radius is not None
    step = max(1, _PAIRS_AT_ONCE // len(trains)) if restricted else len(rows)
    for piece in pieces(len(rows), row_ns, parallel=True):
        some = rows[piece]
        yield from (some[start : start + step] for start in range(0, len(some), step))


def _allowed(
    pairing: Pairing, rows: NDArray[np.int32], columns: slice | NDArray[np.int32]
) -> NDArray[np.uint8] | None:
    allowed = None
    if pairing.mask is not None:
        unbroken = rows[-1] - rows[0] + 1 == len(rows)  # then a view serves
        which = slice(rows[0], rows[-1] + 1) if unbroken else rows
        allowed = np.asarray(pairing.mask)[which][:, columns]
        if allowed.itemsize > 1:
            allowed = allowed != 0
    if pairing.squared_radius is not None:
        centres, points = np.asarray(pairing.positions), np.asarray(pairing.train.points)
        near = _near(centres[rows], points[columns], pairing.squared_radius)
        allowed = near if allowed is None else np.logical_and(allowed, near)
    return None if allowed is None else np.ascontiguousarray(allowed).view(np.uint8)


def _near(centres: NDArray[Any], points: NDArray[Any], squared_radius: float) -> NDArray[np.bool_]:
    """In float32, with the kernel's roundings."""
    x, y = np.ascontiguousarray(points.T)
    with np.errstate(all="ignore"):
        dx, dy = centres[:, :1] - x, centres[:, 1:] - y
        dx *= dx
        dy *= dy
        dx += dy
    return np.asarray(dx <= np.float32(squared_radius))
