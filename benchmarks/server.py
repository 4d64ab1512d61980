"""`cap serve` under load, on 127.0.0.1: its captions and throughput against bulk captioning, and its memory over time.

python benchmarks/server.py RUN IMAGES [--clients 16] [--requests 2000] [--images 200]

Both sides compute every image's features, and neither's start-up is timed. The clients share the server's cores.
"""

import argparse
import http.client
import json
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import psutil

from cap.cli.process import tune_process
from cap.infer import Captioner
from cap.infer.server.limits import MAX_REQUESTS

KEY = "benchmark"
MEMORY_SAMPLES = 10


def caption_in_bulk(run: str, images: list[Path], warm_up: int) -> tuple[dict[Path, str], float, float]:
    """The captions, images a second and CPU seconds an image of `cap caption`'s pipeline, without its cache."""
    captioner = Captioner.load(run)
    captioner.caption(images[:warm_up])
    start = time.perf_counter()
    cpu_start = time.process_time()
    captions = dict(zip(images, captioner.caption(images), strict=True))
    return captions, len(images) / (time.perf_counter() - start), (time.process_time() - cpu_start) / len(images)


@contextmanager
def serving(run: str) -> Generator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "cap.cli", "serve", run, "--host", "127.0.0.1", "--port", "0", "--api-key", KEY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline() or sys.exit("The server did not start.")
            yield psutil.Process(process.pid), int(address.rpartition(":")[2])
        finally:
            process.terminate()


def send_all(port: int, images: list[Path], clients: int) -> Generator[str]:
    """Each client has a connection of its own, and sends its next image as soon as it has an answer."""
    own = threading.local()

    def connect() -> None:
        own.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3600)

    def send(image: Path) -> str:
        own.connection.request("POST", "/caption", image.read_bytes(), {"Authorization": f"Bearer {KEY}"})
        answer = json.load(own.connection.getresponse())
        return answer.get("caption") or f"(no caption: {answer})"

    with ThreadPoolExecutor(clients, initializer=connect) as threads:
        yield from threads.map(send, images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("folder", type=Path, metavar="IMAGES", help="a folder of JPEG or PNG files")
    parser.add_argument("--clients", type=int, default=16, choices=range(1, MAX_REQUESTS + 1), metavar="N")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--images", type=int, default=200, help="how many different images the requests go through")
    arguments = parser.parse_args()
    tune_process()
    files = sorted(path for path in arguments.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    images = files[: min(arguments.images, arguments.requests)] or sys.exit(f"{arguments.folder}: holds no images.")
    requested = list(islice(cycle(images), arguments.requests))

    expected, bulk_rate, bulk_cpu = caption_in_bulk(arguments.run, images, arguments.clients)
    captions = []
    megabytes = {}
    with serving(arguments.run) as (process, port):
        list(send_all(port, requested[: arguments.clients], arguments.clients))
        start = time.perf_counter()
        cpu_start = sum(process.cpu_times()[:2])
        for caption in send_all(port, requested, arguments.clients):
            captions.append(caption)
            if len(captions) % max(1, len(requested) // MEMORY_SAMPLES) == 0:
                megabytes[len(captions)] = process.memory_info().rss / 1e6
        served_rate = len(requested) / (time.perf_counter() - start)
        served_cpu = (sum(process.cpu_times()[:2]) - cpu_start) / len(requested)

    differing = [pair for pair in zip(requested, captions, strict=True) if pair[1] != expected[pair[0]]]
    print(f"{len(requested):,} requests from {arguments.clients} clients, over {len(images):,} images")
    print(f"Equal to bulk captioning: {len(requested) - len(differing):,}")
    for image, caption in list(dict(differing).items())[:10]:
        print(f"  {image.name}: {caption!r}, in bulk {expected[image]!r}")
    print(f"Images a second: {served_rate:.2f} served, {bulk_rate:.2f} in bulk ({served_rate / bulk_rate:.0%})")
    print(f"CPU seconds an image: {served_cpu:.3f} served, {bulk_cpu:.3f} in bulk")
    print("Resident MB after so many requests: " + ", ".join(f"{n:,}: {size:.0f}" for n, size in megabytes.items()))


if __name__ == "__main__":
    main()
