"""A server in a thread of the test's own process, on a free port of 127.0.0.1."""

import base64
import threading
import time
from contextlib import contextmanager
from functools import cache

import requests
from tables import make_table_store

from cap.infer.pipeline import Pipeline
from cap.infer.server.access import Access
from cap.infer.server.listening import Server, address_of, listen
from cap.train import train

MOODS = ("calm", "wild", "grim")


class Client:
    def __init__(self, url, pipeline=None):
        self.url = url
        self.port = int(url.rpartition(":")[2])
        self.pipeline = pipeline

    def request(self, method, route, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.request(method, self.url + route, timeout=60, **options)

    def get(self, route, **options):
        return self.request("GET", route, **options)

    def post(self, route, **options):
        return self.request("POST", route, **options)

    def caption(self, image, **parameters):
        response = self.post("/caption", data=image.read_bytes(), params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_until_it_holds(self, count):
        wait_for(lambda: self.get("/health").json()["requests"] == count)


@contextmanager
def serving(pipeline, api_key=None):
    server = Server(pipeline, Access("127.0.0.1", api_key))
    with listen("127.0.0.1", 0) as listener:
        client = Client(address_of(listener), pipeline)
        thread = threading.Thread(target=server.run, args=(listener,), daemon=True)
        thread.start()
        try:
            client.get("/health")
            yield client
        finally:
            server.stop()
            thread.join(30)


class Gate:
    """Holds the pipeline at the start of each batch until it is `open`, and notes what it then decodes."""

    def __init__(self, pipeline, monkeypatch):
        self.reached = threading.Event()
        self.open = threading.Event()
        self.batch_sizes = []
        self.threads = set()
        extract = pipeline.extractor.extract
        caption_batch = pipeline.caption_batch

        def held_extract(*arguments):
            self.threads.add(threading.current_thread())
            self.reached.set()
            assert self.open.wait(30)
            return extract(*arguments)

        def counted_caption_batch(images, *arguments, **options):
            self.batch_sizes.append(len(images))
            return caption_batch(images, *arguments, **options)

        monkeypatch.setattr(pipeline.extractor, "extract", held_extract)
        monkeypatch.setattr(pipeline, "caption_batch", counted_caption_batch)


@cache
def pipeline_with_context(folder):
    """Its captions begin with the context `mood`, which no image shows."""

    def columns(number, caption):
        return {"caption": f"{MOODS[number % 3]} shapes lie here", "mood": MOODS[number % 3]}

    store = make_table_store(folder / "moods", columns, 24, 6, 6, detector="none")
    options = {"width": 32, "epochs": 25, "scst_epochs": 0, "batch_size": 8, "lr": 0.02, "dropout": 0.0}
    options |= {"validate_every": 25, "tokenizer": "words", "precision": "fp32"}
    return Pipeline.open(train("han", store.path, out=folder / "moods-run", context="mood", **options), {})


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, "the server never got there"
        time.sleep(0.01)
    return result


def data_url(image):
    return "data:image/png;base64," + base64.b64encode(image.read_bytes()).decode()


def messages(*urls, text="Describe this."):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [{"type": "text", "text": text}, *parts]}]
