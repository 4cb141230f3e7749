"""Read the pages of a TIFF file, with tifffile."""

import contextlib
import logging
import math
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC

from tracker._video.orientation import Orientation
from tracker._video.source import check_size
from tracker._video.tiff_times import Clock, interleaved_pages, read_clock

_EXAMINED_PAGES = 500  # in a longer stack whose first and last pages are alike, all are frames
_MAX_SAMPLES = 64

# It logs what is raised here anyway, and with no handler Python would print that.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Stack(contextlib.ExitStack):
    """The frames of one file: its pages, without thumbnails, masks and the levels of a pyramid."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        with contextlib.ExitStack() as opened:
            self._file = opened.enter_context(path.open("rb"))
            with self._blaming(0):
                self._tiff: Any = opened.enter_context(tifffile.TiffFile(self._file, is_ome=False))
                self._first: Any = self._tiff.pages[0]
            self._check(self._first)
            self._is_cut = False
            with self._blaming(0):
                self._planes = self._contiguous_planes()
                self._pages = range(self._planes) if self._planes else self._frame_pages()
            self.clock: Clock | None = read_clock(self._tiff, len(self._pages))
            self.push(opened.pop_all())

    def __len__(self) -> int:
        return len(self._pages)

    def check_step(self, step: int) -> None:
        """Tracks cannot follow from one channel or slice into another."""
        if step % (pages := interleaved_pages(self._tiff)) and len(self) > pages:
            raise ValueError(
                f"{self._path} has {pages} channels or slices in turn; take one of them with a "
                f"step of {pages}, and a start from 0 to {pages - 1}"
            )

    def check_end(self) -> None:
        if self._is_cut:
            raise ValueError(f"{self._path} is truncated or damaged after {len(self)} pages")

    def read(self, number: int) -> NDArray[Any]:
        """Return grey or BGR pixels of the file's own type, upright and without alpha."""
        with self._blaming(number):
            page = self._first if self._planes else self._tiff.pages[self._pages[number]].aspage()
        self._check(page)
        with self._blaming(number):
            orientation = Orientation.of_tag(page.tags.valueof("Orientation", 1))
            return orientation.apply(self._pixels(page, number))

    @contextlib.contextmanager
    def _blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tifffile and its codecs raise every kind for a bad file
            where = f"page {number + 1} cannot be read" if number else "is no TIFF that can be read"
            joint = ": " if number else ", or "
            raise ValueError(f"{self._path} is damaged{joint}{where}") from error

    def _check(self, page: Any) -> None:
        sides = page.imagewidth, page.imagelength, page.tilewidth, page.tilelength
        if not all(isinstance(side, int) for side in sides) or 0 in sides[:2]:
            raise ValueError(f"{self._path} is damaged: a page has no size")
        check_size(self._path, *sides[:2])
        check_size(f"a tile of {self._path}", *sides[2:])
        if page.dtype is None or page.dtype.kind not in "buif":
            raise ValueError(f"{self._path} has pixels that are not integers or real numbers")
        if page.imagedepth != 1 or page.tiledepth != 1 or page.samplesperpixel > _MAX_SAMPLES:
            raise ValueError(f"{self._path} has a volume in one page; save a page for each frame")

    def _contiguous_planes(self) -> int:
        """Count the frames behind a lone page: ImageJ's past 4 GB, MetaMorph's and tifffile's."""
        tiff, first = self._tiff, self._first
        if not first.is_final and not (first.is_contiguous and first.bitspersample % 8 == 0):
            return 0
        if tiff.is_imagej:
            stated = int(tiff.imagej_metadata.get("images", 1))
            return stated if stated > 1 == len(tiff.pages) else 0
        if (tiff.is_stk or tiff.is_shaped) and len(tiff.pages) == 1:
            series = tiff.series[0]
            return math.prod(series.shape) // first.size if series.is_truncated else 0
        return 0

    def _frame_pages(self) -> Sequence[int]:
        tiff, handle = self._tiff, self._tiff.filehandle
        count = len(tiff.pages)
        # tifffile stops quietly at a link that leads nowhere. The last one should be zero.
        handle.seek(tiff.pages.next_page_offset)
        self._is_cut = handle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
        self._is_cut &= not tiff.is_scanimage  # whose recorder never ends the chain
        if count > _EXAMINED_PAGES and not self._is_cut and tiff.is_uniform:
            return range(count)
        sizes, size = {}, None
        for index in range(count):
            try:
                page = tiff.pages[index].aspage()
            except Exception:
                self._is_cut = True
                break
            if not page.is_reduced and not page.is_mask:
                sizes[index] = page.imagewidth, page.imagelength
        # Not every program marks its thumbnails. A run of small pages is a change of size.
        frames = []
        for index, each in sizes.items():
            alone = each not in (sizes.get(index - 1), sizes.get(index + 1))
            if not (size and alone and 2 * each[0] <= size[0] + 1 and 2 * each[1] <= size[1] + 1):
                frames.append(index)
                size = each
        return frames or range(count)

    def _pixels(self, page: Any, number: int) -> NDArray[Any]:
        colours = page.photometric
        as_rgb = colours == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        if colours > PHOTOMETRIC.PALETTE and colours != PHOTOMETRIC.CFA and not as_rgb:
            return self._through_libtiff(page)
        separate, _, height, width, together = page.shaped
        samples = self._samples(page, number).reshape(separate, height, width, together)
        pixels: NDArray[Any] = samples[0] if separate == 1 else np.moveaxis(samples[..., 0], 0, 2)
        if colours == PHOTOMETRIC.PALETTE:
            table = page.colormap[::-1].T
            table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
            return np.asarray(table[pixels[..., 0].astype(np.intp)])
        pixels = pixels[..., 2::-1] if pixels.shape[2] >= 3 else pixels[..., 0]
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        if bits < 8:
            pixels, bits = np.asarray(pixels * (255 / (2**bits - 1)) + 0.5, np.uint8), 8
        if colours != PHOTOMETRIC.MINISWHITE:
            return pixels
        white = 2**bits - 1 if pixels.dtype.kind == "u" else -1 if pixels.dtype.kind == "i" else 1
        return np.asarray(pixels.dtype.type(white) - pixels)

    def _samples(self, page: Any, number: int) -> NDArray[Any]:
        handle = self._tiff.filehandle
        if self._planes:
            start = page.dataoffsets[0] + number * page.nbytes
            end = start + page.nbytes
        else:
            end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if end > handle.size:
            raise EOFError
        if not self._planes:
            return np.asarray(page.asarray())
        handle.seek(start)
        return np.asarray(handle.read_array(self._tiff.byteorder + page.dtype.char, page.size))

    def _through_libtiff(self, page: Any) -> NDArray[Any]:
        """CMYK, Lab and YCbCr, which tifffile leaves as they are."""
        import imagecodecs

        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            rgba: Any = imagecodecs.tiff_decode(data, index=page.index, asrgb=True)
        return np.asarray(rgba[..., 2::-1])
