"""Peak memory of reading a data set: images in tar and Parquet files at two sizes, and a large JSON file.

python benchmarks/reading.py [--images 500] [--karpathy 1000000]
"""

import argparse
import io
import json
import random
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

IMAGE_BYTES = 100_000
CAPTION = "A man with a red helmet on a small moped on a dirt road number {}."


def images(count: int) -> Iterator[tuple[str, bytes, str]]:
    """Noise, since nothing here decodes them."""
    generator = random.Random(0)
    return ((f"{number:09}", generator.randbytes(IMAGE_BYTES), CAPTION.format(number)) for number in range(count))


def write_tar(folder: Path, count: int) -> None:
    with tarfile.open(folder / "00000.tar", "w") as archive:
        for key, image, caption in images(count):
            for ending, content in (("jpg", image), ("txt", caption.encode())):
                member = tarfile.TarInfo(f"{key}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_parquet(folder: Path, count: int) -> None:
    """In row groups of 100, as Hugging Face writes images."""
    import pyarrow
    from pyarrow import parquet

    rows = ({"image": {"bytes": content, "path": f"{key}.jpg"}, "text": text} for key, content, text in images(count))
    table = pyarrow.Table.from_pylist(list(islice(rows, 100)))
    with parquet.ParquetWriter(folder / "train.parquet", table.schema) as writer:
        while len(table):
            writer.write_table(table)
            table = pyarrow.Table.from_pylist(list(islice(rows, 100)))


def write_karpathy(folder: Path, count: int) -> None:
    with open(folder / "dataset_coco.json", "w") as file:
        file.write('{"images": [')
        for number in range(count):
            raw = CAPTION.format(number)
            sentence = json.dumps({"tokens": raw.split(), "raw": raw, "imgid": number, "sentid": number})
            image = {"filename": f"COCO_val2014_{number:012}.jpg", "imgid": number, "cocoid": number}
            image["split"] = "train" if number % 20 else "val"
            file.write(f'{"," if number else ""}{json.dumps(image)[:-1]}, "sentences": [{", ".join([sentence] * 5)}]}}')
        file.write("]}")


def read(folder: Path) -> None:
    """Finds the data set and reads every image's bytes, as extraction does."""
    from cap.dataset.dataset import find_dataset
    from cap.dataset.packed import open_image

    packed = not (folder / "dataset_coco.json").exists()
    dataset = find_dataset(folder, need_images=packed)
    for image in dataset.images if packed else ():
        assert len(open_image(dataset.root / image.file).read()) == IMAGE_BYTES
    on_disk = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{len(dataset.images):,} images, {on_disk:,.0f} MB: peak {peak:,.0f} MB, {time.process_time():.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500, help="In the smaller set; the larger has ten times.")
    parser.add_argument("--karpathy", type=int, default=0, help="Images in a file of Karpathy's format.")
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    writers = {"tar": write_tar, "parquet": write_parquet, "karpathy": write_karpathy}
    if arguments.step:
        step, folder, count = arguments.step
        return read(Path(folder)) if step == "read" else writers[step](Path(folder), int(count))
    sizes = [(kind, times * arguments.images) for kind in ("tar", "parquet") for times in (1, 10)]
    for kind, count in filter(all, [*sizes, ("karpathy", arguments.karpathy)]):
        print(kind, end=": ", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for step in (kind, "read"):  # each in a process of its own, whose peak is its own
                subprocess.run([sys.executable, __file__, "--step", step, folder, str(count)], check=True)


if __name__ == "__main__":
    main()
