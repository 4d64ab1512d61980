"""Finding re-saved and resized copies among images, from their signatures.

A signature is an image's 256-bit perceptual hash followed by a 4×4 colour thumbnail. The hash sees only the pattern of
light and dark, so the thumbnail tells apart what merely has the same outline, such as one product in two colours.
"""

import numpy as np

HASH_BYTES = 32
THUMBNAIL_SIDE = 4
SIGNATURE_BYTES = HASH_BYTES + 3 * THUMBNAIL_SIDE**2
UNKNOWN = bytes(SIGNATURE_BYTES)  # the image was never seen
FEATURELESS = b"\xff" * SIGNATURE_BYTES  # too plain for its hash to mean anything

_MAX_BITS = 24  # that differ between two hashes; unrelated images differ in about 128
_MAX_COLOUR_DIFFERENCE = 8  # of 255, in any cell and channel
_NEIGHBOURS = 8
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1).astype(np.uint8)


def as_array(signatures: list[bytes]) -> np.ndarray:
    """uint8 [images, SIGNATURE_BYTES]."""
    return np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)


def are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each signature of `first` shows the same image as its counterpart in `second`."""
    colours = first[..., HASH_BYTES:].astype(np.int16) - second[..., HASH_BYTES:]
    return (_distance(first, second) <= _MAX_BITS) & (np.abs(colours).max(axis=-1) <= _MAX_COLOUR_DIFFERENCE)


def find_copies(signatures: np.ndarray) -> np.ndarray:
    """Pairs of rows [pairs, 2] that show the same image, the most alike first.

    The hashes are sorted sixteen times, each time from another bit on, and each is compared with its next few
    neighbours only. So the number of comparisons is linear in the number of images.
    """
    hashes = signatures[:, :HASH_BYTES]
    rows = np.flatnonzero(hashes.any(axis=1) & (hashes != 255).any(axis=1))
    found = [np.empty((0, 2), np.int64)]
    for start in range(0, HASH_BYTES, 2):
        key_bytes = hashes[rows].take(range(start, start + 8), axis=1, mode="wrap")
        order = rows[np.argsort(np.ascontiguousarray(key_bytes).view(">u8")[:, 0], kind="stable")]
        ordered = signatures[order]
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(_distance(ordered[:-step], ordered[step:]) <= _MAX_BITS)
            near = near[are_copies(ordered[near], ordered[near + step])]
            found.append(np.stack([order[near], order[near + step]], axis=1))
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
    return pairs[np.argsort(_distance(signatures[pairs[:, 0]], signatures[pairs[:, 1]]), kind="stable")]


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _BITS_SET[first[..., :HASH_BYTES] ^ second[..., :HASH_BYTES]].sum(axis=-1, dtype=np.int16)
