"""How both back ends find a track in the right image. docs/cameras.md gives the reasons."""

from typing import NamedTuple

from tracker._contract.settings import FlowSettings

# The search need only come near, since a refinement follows.
SEARCH = FlowSettings((15, 15), max_level=30, max_iterations=20, epsilon=0.03, min_eigenvalue=1e-4)
# What ends the pyramid. Disparities are far larger than a frame's motion, and mostly sideways, so
# it goes on until a level is as narrow as the window, or half as high.
PYRAMID = SEARCH._replace(window=(15, 7))
# Corners lie on depth edges, where a large window mixes two disparities. A small one refines the
# match in a few steps, and if that moves it far then neither can be trusted.
REFINEMENT = SEARCH._replace(window=(7, 7), max_level=0, max_iterations=10, epsilon=0.01)
MAX_REFINEMENT = 0.6  # pixels


class Attempt(NamedTuple):
    """A search and a refinement, of the tracks that have no match yet."""

    stop: int | None = None  # of a slice of the pyramid's levels
    vergence: float = 0  # the guess is this share of the canvas's `vergence`,
    neighbours: int = 0  # or the median shift of so many matches

    def top_level(self, levels: int) -> int:
        return max(len(range(levels)[: self.stop]) - 1, 0)


# After each round of attempts, the matches that disagree with the rest are dropped.
PLAIN_ROUNDS = ((Attempt(),),)
CANTED_ROUNDS = (
    # Canted views share only a part of the frame, so their top levels often mislead. And the
    # subject of cameras that are turned towards it lies too far from infinity for any pyramid.
    (Attempt(), Attempt(stop=-2), Attempt(vergence=0.5), Attempt(vergence=1)),
    # What has passed the check leads the way for its neighbours.
    (Attempt(stop=2, neighbours=7), Attempt(stop=2, neighbours=1)),
)
