"""Bad requests to a server on 127.0.0.1. After each test, the next request must be served."""

import io
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from server.servers import data_url, messages

from cap.core.errors import CapError
from cap.infer.server import limits
from cap.infer.server.access import Access

CHAT = "/v1/chat/completions"


@pytest.fixture(autouse=True)
def next_request_is_served(server, image, captioner):
    expected = {"caption": captioner.caption(image)}
    yield
    server.wait_until_it_holds(0)
    assert server.caption(image) == expected


@pytest.fixture(autouse=True)
def patch(next_request_is_served):
    """Undone before the next request."""
    with pytest.MonkeyPatch.context() as patch:
        yield patch


def refusal(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["code"]


def start_upload(server, length, body=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(f"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode() + body)
    return connection


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with start_upload(server, limits.MAX_BODY_BYTES + 1) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("route", ["/caption", CHAT])
def test_a_client_that_sends_an_oversized_body_anyway_reads_why(server, route):
    body = bytes(limits.MAX_BODY_BYTES + 1)
    assert refusal(server.post(route, data=body)) == (413, "body_too_large")
    assert refusal(server.post(route, data=iter([body]))) == (413, "body_too_large")  # with no Content-Length
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # it sends `Connection: close`
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(server.url + route, body)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8_001, 60_000])
def test_too_many_pixels_are_refused_from_the_header(server, side):
    assert refusal(server.post("/caption", data=f"P5 {side} {side} 255 ".encode())) == (413, "image_too_large")


def test_what_is_no_image_is_refused(server, image):
    eps = io.BytesIO()
    Image.open(image).save(eps, "EPS")
    for body in (b"", b"hello", b"<svg/>", eps.getvalue(), image.read_bytes()[:100]):
        assert refusal(server.post("/caption", data=body)) == (400, "invalid_image")
        assert refusal(server.post("/caption", files={"image": body})) == (400, "invalid_image")
    assert refusal(server.post(CHAT, json={"messages": messages("data:image/png;base64,aGk=")}))[1] == "invalid_image"
    assert refusal(server.post(CHAT, json={"messages": messages("data:image/png;base64,a")}))[1] == "invalid_image_url"


def test_a_url_is_not_fetched_and_a_path_is_not_opened(server, image):
    with socket.create_server(("127.0.0.1", 0)) as mock:
        for name in (f"http://127.0.0.1:{mock.getsockname()[1]}/cat.png", image.as_uri(), str(image)):
            responses = [
                server.post(CHAT, json={"messages": messages(name)}),
                server.post("/caption", data=name),
                server.post("/caption", files={"image": (None, name)}),
            ]
            for response in responses:
                assert response.status_code == 400
                assert "never fetches a URL or opens a path" in response.json()["error"]["message"]
            assert server.post("/caption", params={"url": name}).status_code == 400
        mock.setblocking(False)
        with pytest.raises(BlockingIOError):  # no connection waits to be accepted
            mock.accept()


@pytest.mark.parametrize(
    ("parameters", "status", "message"),
    [
        ({"beam": 33}, 413, "limit of 32"),
        ({"captions": 10**9}, 413, "limit of 32"),
        ({"consensus": 200}, 413, "limit of 32"),
        ({"max_words": 2000}, 413, "limit of 256"),
        ({"no_repeat": 10**30}, 413, "limit of 256"),
        ({"ban": "a," * 501}, 413, "1,000 characters"),
        ({"context": ["a=" + "b" * 20_000]}, 413, "20,000 characters"),
        ({"context": ["mood"]}, 400, "expected NAME=VALUE"),
        ({"context": ["mood=calm"]}, 400, "train a run with `cap train --context COLUMN`"),
        ({"beam": 0}, 400, "beam 0: must be between"),
        ({"beam": "wide"}, 400, "beam: Input should be a valid integer"),
        ({"length_penalty": "nan"}, 400, "length_penalty: Input should be a finite number"),
        ({"min_words": 9, "max_words": 3}, 400, "min_words 9: is more than max_words"),
        ({"prefix": "a red circle", "max_words": 2}, 400, "prefix: takes 3 tokens"),
        ({"bean": 2}, 400, "bean: "),
        ({"weights": "x"}, 400, "weights: "),
        ({"decoder": "x.py:X"}, 400, "decoder: "),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_or_costly_parameter_is_named(server, image, parameters, status, message):
    plain = server.post("/caption", data=image.read_bytes(), params=parameters)
    chat = server.post(CHAT, json={"messages": messages(data_url(image)), "stream": True, **parameters})
    for response in (plain, chat):
        assert response.status_code == status
        assert message in response.json()["error"]["message"]


def test_a_malformed_request_is_refused(server, image):
    url = data_url(image)
    for body in (b"", b"{", b"[]", b"{}", b"[" * 100_000, b'{"messages": "\xff"}', b'{"messages": [], "\\ud800": 1}'):
        assert refusal(server.post(CHAT, data=body)) == (400, "invalid_value")
    assert refusal(server.post(CHAT, json={"messages": messages(url, url)})) == (400, "one_image_needed")
    assert refusal(server.post(CHAT, json={"messages": messages(url), "stop": "."})) == (400, "unsupported_parameter")
    assert refusal(server.post(CHAT, json={"messages": messages(url), "n": 99})) == (413, "setting_too_costly")
    assert refusal(server.post("/caption", files={"a": b"1", "b": b"2"})) == (400, "invalid_form")
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        assert refusal(server.post("/caption", data=b"junk", headers={"Content-Type": kind})) == (400, "invalid_form")
    assert refusal(server.get("/caption")) == (405, "method_not_allowed")
    assert refusal(server.get("/config.json")) == (404, "not_found")


def test_other_sites_pages_are_refused(server, image):
    def answer(**headers):
        return server.post("/caption", data=image.read_bytes(), headers=headers)

    for host in ("site.test", "localhost.site.test", f"site.test:{server.port}"):
        assert refusal(answer(Host=host)) == (403, "foreign_host")
        assert refusal(server.get("/", headers={"Host": host})) == (403, "foreign_host")
    for origin in ("http://site.test", "null", "http://127.0.0.1:1"):
        assert refusal(answer(Origin=origin)) == (403, "foreign_origin")
    assert answer(Origin=server.url).ok
    assert answer(Host="localhost:9", Origin="http://localhost:9").ok  # as through a tunnel


def test_a_full_queue_answers_without_waiting_for_the_model(server, image, gate, patch):
    patch.setattr(limits, "MAX_REQUESTS", 3)
    with ThreadPoolExecutor(3) as clients:
        answers = clients.map(server.caption, [image] * 3)
        server.wait_until_it_holds(3)
        response = server.post("/caption", data=image.read_bytes())
        gate.open.set()
        assert len(list(answers)) == 3
    assert refusal(response) == (429, "queue_full")
    assert response.headers["Retry-After"] == "1"


def test_a_dropped_connection_is_never_decoded(server, image, gate, capfd):
    content = image.read_bytes()
    with start_upload(server, len(content), content):
        assert gate.reached.wait(30)
        with start_upload(server, len(content), content), start_upload(server, len(content), content[:10]):
            server.wait_until_it_holds(3)  # one in the pipeline, one in the queue, and one half sent
    server.wait_until_it_holds(0)
    gate.open.set()
    server.caption(image)
    assert gate.batch_sizes == [1]
    assert capfd.readouterr().err == ""


def test_a_stalled_upload_gives_up_its_place(server, patch):
    patch.setattr(limits, "MAX_UPLOAD_SECONDS", 0.05)
    with start_upload(server, 100, b"half") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_a_batch_that_fails_costs_only_the_request_at_fault(server, images, gate, patch):
    stream = server.pipeline.stream
    poison = images[1].read_bytes()

    def failing_stream(sources, *arguments, **options):
        def checked():
            for source in sources:
                if source == poison:
                    raise RuntimeError("a detail for the log")
                yield source

        return stream(checked(), *arguments, **options)

    patch.setattr(server.pipeline, "stream", failing_stream)
    with ThreadPoolExecutor(4) as clients:
        clients.submit(server.caption, images[0])
        assert gate.reached.wait(30)
        responses = clients.map(lambda image: server.post("/caption", data=image.read_bytes()), images[:3])
        server.wait_until_it_holds(4)
        gate.open.set()
        responses = list(responses)
    assert [response.status_code for response in responses] == [200, 500, 200]
    assert refusal(responses[1]) == (500, "server_error")
    assert "a detail" not in responses[1].text


def test_an_error_does_not_give_the_runs_path_away(server, image, tiny_run, patch):
    def refuse(*arguments, **options):
        raise CapError(f"{tiny_run}: holds no training captions, which --consensus needs.")

    patch.setattr(server.pipeline, "stream", refuse)
    message = server.post("/caption", data=image.read_bytes()).json()["error"]["message"]
    assert message == "run: holds no training captions, which consensus needs."


def test_another_host_needs_a_real_key():
    """Nothing is bound here."""
    with pytest.raises(CapError, match="Set CAP_API_KEY or give --api-key"):
        Access("0.0.0.0")
    for key in ("", "two words", "clé"):
        with pytest.raises(CapError, match="--api-key: must be"):
            Access("127.0.0.1", key)
    Access("0.0.0.0", "right").check("/caption", {"host": "site.test", "authorization": "bearer right"})


def test_a_port_that_is_taken_is_said_before_the_run_is_opened(server, cap):
    assert "Give another --port" in cap("serve", "no-such-run", "--port", server.port, fails=True).err
