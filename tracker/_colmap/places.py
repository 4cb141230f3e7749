"""Recognise a place that was seen before, without matching every pair of views."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from tracker._api.orb import detect_orb
from tracker._colmap.chain import View
from tracker._colmap.geometry import MIN_MATCHES

_OVERLAP = 0.65  # a view that shares less of its landmarks with the last place is a new one
_KEYPOINTS = 700
_WORD_BYTES = 4
_COMMON = 30  # places; a word that more of them have tells none apart
_MIN_VOTES, _LIKELY_VOTES = 1, 8  # chance seldom gives the second
_CANDIDATES = 2  # for each place


class Places:
    """Each run of 32 bits in an ORB descriptor is a word, and shared words are votes."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._views: list[tuple[int, View]] = []
        self._words: list[NDArray[np.int64]] = []

    def offer(self, index: int, view: View, grey: NDArray[np.uint8]) -> None:
        if self._views and view.shares(self._views[-1][1]) >= _OVERLAP * len(view.ids):
            return
        keypoints = detect_orb(grey, _KEYPOINTS, levels=5, edge_threshold=16, backend=self._backend)
        runs = keypoints.descriptors.shape[1] // _WORD_BYTES
        parts = keypoints.descriptors[:, : runs * _WORD_BYTES].reshape(-1, runs, _WORD_BYTES)
        words = parts @ 256 ** np.arange(_WORD_BYTES, dtype=np.int64) * runs + np.arange(runs)
        self._views.append((index, view))
        self._words.append(np.unique(words))

    def revisits(self) -> Iterator[tuple[int, int, bool]]:
        """Yield for each place the earlier views that look most like it, yet share few landmarks.

        With the two comes whether they are likely to be one place.
        """
        if not any(map(len, self._words)):
            return
        words, counts = np.unique(np.concatenate(self._words), return_counts=True)
        telling = (counts > 1) & (counts <= _COMMON)
        columns = np.searchsorted(words, np.concatenate(self._words))
        starts = np.cumsum([0, *map(len, self._words)])
        weights = (telling / np.sqrt(np.maximum(counts - 1, 1)))[columns].astype(np.float32)
        table = csr_matrix((weights, columns, starts))
        table.eliminate_zeros()
        by_word = table.sign().T.tocsr()
        for place, (index, view) in enumerate(self._views):
            votes = (table[place] @ by_word).toarray()[0, :place]
            ranked = (
                each for each in np.argsort(-votes, kind="stable") if votes[each] >= _MIN_VOTES
            )
            apart = (each for each in ranked if view.shares(self._views[each][1]) < MIN_MATCHES)
            for each in itertools.islice(apart, _CANDIDATES):
                yield self._views[each][0], index, bool(votes[each] >= _LIKELY_VOTES)
