"""An epoch's order for a store that outgrows memory, where reading single images at random would crawl."""

import math

import numpy as np
import psutil

RUN = 32  # neighbouring images that are read in one go
_BUFFER_BYTES = 1e9
_MIN_BUFFER = 8 * RUN
_MAX_BUFFER = 256 * RUN


def choose_buffer(images: int, bytes_per_image: int) -> int:
    """The images in a shuffle buffer, or 0 if the page cache can hold them all."""
    if images * bytes_per_image < 0.7 * psutil.virtual_memory().total:
        return 0
    return min(max(int(_BUFFER_BYTES / bytes_per_image), _MIN_BUFFER), _MAX_BUFFER) // RUN * RUN


def buffered_order(images: int, buffer: int, random: np.random.Generator) -> np.ndarray:
    """A permutation in which each `buffer` images are random runs of neighbours, mixed. Runs shift with every call."""
    runs = np.split(np.roll(np.arange(images), random.integers(RUN)), range(RUN, images, RUN))
    order = np.concatenate([runs[number] for number in random.permutation(len(runs))])
    for number in range(math.ceil(images / buffer)):
        random.shuffle(order[number * buffer : (number + 1) * buffer])
    return order
