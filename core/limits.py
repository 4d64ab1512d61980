"""Limits on input, each well above what real data needs. `docs/formats.md` lists them."""

MAX_PIXELS = 250_000_000
MAX_IMAGE_SIZE = 4096  # --image-size and --detector-size
MAX_CAPTION_CHARACTERS = 10_000
MAX_ANNOTATION_BYTES = 1 << 30
MAX_JSON_DEPTH = 64
MAX_ARCHIVE_BYTES = 100 << 30  # unpacked
MAX_ARCHIVE_FILES = 1_000_000
MAX_BOXES = 1_000  # an image
MAX_CHANNELS = 16_384
MAX_BEAM = 256
MAX_TOKENS = 2_000  # a generated caption


def too_many_failures(failed: int, total: int) -> bool:
    """Whether so many files failed that the folder, not the files, is probably wrong."""
    return failed > 10 and failed > 0.05 * total
