import io
import pickle
import random
import runpy
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, features

from cap.cli.process import tune_process
from cap.core.limits import MAX_PIXELS
from cap.vision import pixels
from cap.vision.images import UnreadableImage, load_image

# Six flat blocks, no two alike, so that every turn and mirror shows and lossy formats stay close.
BLOCKS = [[(200, 40, 40), (40, 200, 40), (40, 40, 200)], [(220, 220, 60), (90, 90, 90), (250, 250, 250)]]
PIXELS = np.array(BLOCKS, np.uint8).repeat(16, 0).repeat(16, 1)
GREY = PIXELS[..., 0]


def encode(image, format, **options):
    image = Image.fromarray(np.ascontiguousarray(image)) if isinstance(image, np.ndarray) else image
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def assert_shows(source, expected):
    image = load_image(source)
    expected = expected if expected.ndim == 3 else np.dstack([expected] * 3)
    assert (image.mode, image.size) == ("RGB", expected.shape[1::-1])
    assert np.abs(np.asarray(image, int) - expected)[8::16, 8::16].max() <= 6


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM"])
def test_decodes_by_content(tmp_path, format):
    if format == "AVIF" and not features.check("avif"):
        pytest.skip("this Pillow has no AVIF")
    (path := tmp_path / "Café 猫.JPG").write_bytes(encode(PIXELS, format, quality=95))
    for source in (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), PIXELS):
        assert_shows(source, PIXELS)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "JPEG"), ("RGBA", "PNG")])
def test_colour_modes(mode, format):
    assert_shows(encode(Image.fromarray(PIXELS).convert(mode), format), PIXELS)


# How a camera stores the upright picture under each tag, from the EXIF standard's table.
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_is_turned_upright_once(format):
    for tag, stored in STORED.items():
        exif = Image.Exif()
        exif[0x112] = tag
        content = encode(stored, format, exif=exif, quality=95)
        for source in (content, Image.open(io.BytesIO(content)), load_image(content)):
            assert_shows(source, PIXELS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_broken_exif_is_passed_over(exif):
    assert_shows(encode(PIXELS, "JPEG", exif=exif), PIXELS)


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (GREY, "JPEG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.uint16) * 257, "PPM"),
        (GREY.astype(np.int32) * 257, "TIFF"),
        (GREY.astype(np.int32), "TIFF"),
        (GREY.astype(np.float32), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
        (GREY.astype(np.float32) * 16, "TIFF"),
        (GREY.astype(np.float32) / 249, "TIFF"),  # just beyond a scale of 0 to 1
        (GREY.astype(np.int32) * 16, "TIFF"),
        *((GREY.astype(np.uint16) << (bits - 8), format) for bits in (8, 10, 12, 14) for format in ("PNG", "PPM")),
    ],
)
def test_deep_grey_is_rescaled(values, format):
    assert_shows(encode(values, format), GREY)


def sixteen_bit_colour_png(values):
    """Pillow cannot write one."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_16_bit_colour_png_uses_the_range_of_its_data(bits, tmp_path):
    values = PIXELS.astype(np.uint16) << (bits - 8)
    (path := tmp_path / "scan.png").write_bytes(sixteen_bit_colour_png(values))
    opaque = sixteen_bit_colour_png(np.dstack([values, np.full(GREY.shape, 65535)]))
    for source in (path, path.read_bytes(), opaque):
        assert_shows(source, PIXELS)


def test_the_pixels_file_works_alone_as_exports_ship_it():
    alone = runpy.run_path(pixels.__file__)
    opened = Image.open(io.BytesIO(encode(GREY.astype(np.uint16) * 16, "PNG")), formats=alone["readable_formats"]())
    assert np.abs(np.asarray(alone["upright_rgb"](opened), int) - GREY[..., None]).max() <= 1


def test_transparency_is_laid_on_white():
    alpha = np.array([[0, 128, 255]] * 2, np.uint8).repeat(16, 0).repeat(16, 1)
    share = alpha / 255
    assert_shows(encode(np.dstack([PIXELS, alpha]), "PNG"), PIXELS * share[..., None] + 255 * (1 - share[..., None]))
    assert_shows(encode(np.dstack([GREY, alpha]), "PNG"), GREY * share + 255 * (1 - share))

    cleared = PIXELS.copy()
    cleared[:16, :16] = 255
    palette = Image.fromarray(PIXELS).quantize(6)
    for format in ("PNG", "GIF"):
        assert_shows(encode(palette, format, transparency=palette.getpixel((0, 0))), cleared)
    assert_shows(encode(PIXELS, "PNG", transparency=BLOCKS[0][0]), cleared)
    assert_shows(encode(GREY.astype(np.uint16) * 257, "PNG", transparency=200 * 257), cleared[..., 0])


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_first_frame_of_several(format):
    assert_shows(encode(PIXELS, format, save_all=True, append_images=[Image.fromarray(255 - PIXELS)]), PIXELS)


def test_a_given_image_is_left_as_it_is():
    given = Image.fromarray(PIXELS)
    given.info["note"] = "mine"
    load_image(given).paste("black", (0, 0, 48, 32))
    assert given.info == {"note": "mine"}
    assert_shows(given, PIXELS)


def png_claiming(width, height):
    content = bytearray(encode(PIXELS, "PNG"))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


UNREADABLE = {
    "the file is empty": b"",
    "the file is cut short": encode(PIXELS, "JPEG", quality=100)[:-60],
    "not an image": b"<html>Not found</html>",
    "in a known format": encode(PIXELS, "EPS"),
    "pip install pillow-heif": encode(PIXELS, "PNG")[:10],
    "20,000 × 20,000 pixels, over the limit": png_claiming(20_000, 20_000),
    "no such file": None,
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("reason", "content"), UNREADABLE.items(), ids=list(UNREADABLE))
def test_unreadable_files_give_their_reason(tmp_path, monkeypatch, reason, content):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS)
    path = tmp_path / "photo.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UnreadableImage, match=reason) as caught:
        load_image(path)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(path) in str(error)
    assert "photo.jpg" not in error.reason


def test_a_video_after_the_image_is_no_damage(tmp_path):
    (path := tmp_path / "motion.jpg").write_bytes(encode(PIXELS, "JPEG") + bytes(1000))
    assert_shows(path, PIXELS)


@pytest.mark.filterwarnings("error")
def test_the_command_raises_pillows_limit_and_the_library_keeps_its_hosts(tmp_path, monkeypatch):
    (path := tmp_path / "large.png").write_bytes(png_claiming(16_000, 12_000))  # as a 200-megapixel phone takes
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(UnreadableImage, match="over the decoder's limit on pixels"):
        load_image(path)
    tune_process()
    with pytest.raises(UnreadableImage, match=r"damaged|cut short"):  # its header has passed, and its pixels are few
        load_image(path)


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_raise_only_our_error_on_any_thread():
    def outcome(seed):
        rng = random.Random(seed)
        content = bytearray(wholes[seed % len(wholes)])
        content[rng.randrange(30, len(content))] ^= 1 << rng.randrange(8)
        try:
            return load_image(bytes(content[: rng.choice([len(content), len(content) // 2])])).mode
        except UnreadableImage:
            return None

    wholes = [encode(PIXELS, format) for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP")]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(outcome, range(200))) == {"RGB", None}
