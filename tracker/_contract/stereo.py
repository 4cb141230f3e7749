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

    neighbours: int  # the guess is the median shift of so many matches, or with none no shift
    stop: int | None  # of a slice of the pyramid's levels

    def top_level(self, levels: int) -> int:
        return max(len(range(levels)[: self.stop]) - 1, 0)


# After each round of attempts, the matches that disagree with the rest are dropped.
PLAIN_ROUNDS = ((Attempt(0, None),),)
# Canted views share only a part of the frame, so their top levels often mislead. What is found
# without those levels, and passes the check, then leads the way for its neighbours.
CANTED_ROUNDS = (Attempt(0, None), Attempt(0, -2)), (Attempt(7, 2), Attempt(1, 2))
