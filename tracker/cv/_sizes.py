"""The fixed rules by which the back end "auto" leaves a small call to cv2.

They come from timing both sides beside 16 cores, with Python and the copies included. Each leans
toward cv2, so that it holds for a blank image and on a slow host too. docs/opencv.md lists them.
"""


def corners_win(pixels: int) -> bool:
    return pixels >= 30_000


def refinement_wins(pixels: int, corners: int, window: int) -> bool:
    return corners * window**2 >= 6_000 + pixels / 100


def flow_wins(pixels: int, points: int) -> bool:
    return pixels + 10_000 * points >= 500_000


def farneback_wins(pixels: int) -> bool:
    return pixels >= 2_000


def dis_wins(pixels: int) -> bool:
    return pixels >= 50_000


def fast_wins(pixels: int, nonmax: bool) -> bool:
    return nonmax and pixels >= 400_000  # without suppression, making the objects is all the work


def orb_wins(pixels: int) -> bool:
    return pixels >= 30_000


def matching_wins(queries: int, trains: int, k: int) -> bool:
    return queries * (trains - 100 * k) >= 200_000
