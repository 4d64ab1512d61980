"""What curl, the `openai` client and many clients at once get from a server on 127.0.0.1."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest
from server.servers import MOODS, Client, Gate, data_url, messages, pipeline_with_context, serving, wait_for

from cap.export import ExportSettings, export
from cap.infer import Captioner
from cap.infer.pipeline import Pipeline
from cap.trained.run import Run


def openai_client(server, key="unused"):
    transport = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=transport)


@pytest.fixture(scope="module")
def client(server):
    with openai_client(server) as client:
        yield client


@pytest.fixture
def ask(client, image):
    return lambda **options: client.chat.completions.create(model="any", messages=messages(data_url(image)), **options)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_curl_sends_a_body_a_form_or_a_chat(server, image, captioner):
    def curl(route, *arguments):
        command = ["curl", "--silent", "--fail", "--noproxy", "*", *arguments, server.url + route]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert curl("/caption", "--data-binary", f"@{image}") == {"caption": captioner.caption(image)}
    short = curl("/caption?beam=1", "-F", f"image=@{image}", "-F", "max_words=2")
    assert short == {"caption": captioner.caption(image, beam=1, max_words=2)}
    chat = curl("/v1/chat/completions", "-d", json.dumps({"messages": messages(data_url(image))}))
    assert chat["choices"][0]["message"]["content"] == captioner.caption(image)


@pytest.mark.parametrize(
    "options",
    [{"confidence": True}, {"captions": 3, "confidence": True}, {"sample": True, "seed": 4}, {"prefix": "a blue"}],
    ids=str,
)
def test_parameters_do_what_the_flags_of_cap_caption_do(server, image, tiny_run, cap, options):
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    (record,) = cap("caption", image, "--run", tiny_run, "--json", *flags).json
    del record["image"]
    assert server.caption(image, **options) == record


def test_the_openai_client_captions(client, ask, image, captioner):
    completion = ask(max_tokens=4096, frequency_penalty=0, user="me")
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == (captioner.caption(image), "stop")
    assert completion.usage.completion_tokens == len(choice.message.content.split())
    assert [model.id for model in client.models.list()] == [completion.model] == [client.models.retrieve("run").id]
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_the_openai_client_streams(client, ask, image, captioner):
    *chunks, last = ask(stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == captioner.caption(image)
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage.completion_tokens > 0
    with client.chat.completions.stream(model="any", messages=messages(data_url(image)), n=2) as stream:
        streamed = [choice.message.content for choice in stream.get_final_completion().choices]
    assert streamed == [text for text, _ in captioner.candidates([image], captions=2)[0]]


def test_openais_parameters_become_decoding_settings(ask, image, captioner):
    (cut,) = ask(max_completion_tokens=2).choices
    assert (cut.message.content, cut.finish_reason) == (captioner.caption(image, max_words=2), "length")
    assert ask(temperature=0, top_p=0.9).choices[0].message.content == captioner.caption(image)
    sampled = [ask(temperature=1, seed=seed).choices[0].message.content for seed in range(3)]
    assert sampled == [captioner.caption(image, sample=True, seed=seed) for seed in range(3)]
    assert len(set(sampled)) > 1
    (choice,) = ask(extra_body={"beam": 1, "confidence": True}).choices
    assert (choice.message.content, choice.confidence) == captioner.caption_with_confidence(image, beam=1)


def test_a_conversation_gets_the_caption_of_its_last_image_whatever_its_text(client, images, captioner):
    first = images[0]
    second = next(image for image in images if captioner.caption(image) != captioner.caption(first))
    earlier = [
        {"role": "system", "content": "Rhyme."},
        *messages(data_url(first)),
        {"role": "assistant", "content": "a"},
    ]
    completion = client.chat.completions.create(model="any", messages=earlier + messages(data_url(second), text="Why?"))
    assert completion.choices[0].message.content == captioner.caption(second)
    with pytest.raises(openai.BadRequestError, match="cannot answer questions") as raised:
        client.chat.completions.create(model="any", messages=[*earlier, {"role": "user", "content": "Why?"}])
    assert (raised.value.code, raised.value.param) == ("one_image_needed", "messages")


def test_a_key_guards_the_model_and_nothing_else(pipeline, image, captioner):
    with serving(pipeline, api_key="right") as server:
        with openai_client(server, "wrong") as client, pytest.raises(openai.AuthenticationError):
            client.chat.completions.create(model="any", messages=messages(data_url(image)))
        for headers in ({}, {"Authorization": "Basic right"}, {"Authorization": "Bearer rïght"}):
            assert server.post("/caption", data=image.read_bytes(), headers=headers).status_code == 401
        assert server.get("/v1/models").status_code == 401
        assert [server.get(route).status_code for route in ("/", "/health", "/openapi.json")] == [200] * 3
        with openai_client(server, "right") as client:
            completion = client.chat.completions.create(model="any", messages=messages(data_url(image)))
        assert completion.choices[0].message.content == captioner.caption(image)


def test_the_description_has_the_routes_their_parameters_and_no_loose_reference(server):
    response = server.get("/openapi.json")
    description = response.json()
    assert set(description["paths"]) == {"/caption", "/v1/chat/completions", "/v1/models", "/health"}
    names = {parameter["name"] for parameter in description["paths"]["/caption"]["post"]["parameters"]}
    assert {"beam", "max_words", "confidence"} <= names
    assert not names & {"weights", "decoder", "device"}
    referred = {text.partition('"')[0] for text in response.text.split("#/components/schemas/")[1:]}
    assert referred == set(description["components"]["schemas"])


def test_concurrent_requests_share_batches_and_get_the_captions_of_cap_caption(server, gate, images, tiny_run, cap):
    images = images[:16]
    expected = [record["caption"] for record in cap("caption", *images, "--run", tiny_run, "--json").json]
    assert len(set(expected)) > 2
    with ThreadPoolExecutor(16) as clients:
        answers = clients.map(server.caption, images)
        server.wait_until_it_holds(16)
        gate.open.set()
        assert [answer["caption"] for answer in answers] == expected
    assert sum(gate.batch_sizes) == 16
    assert len(gate.batch_sizes) <= 3


def test_neighbours_settings_and_faults_change_no_answer(server, gate, images, tiny_run):
    alone = Captioner.load(tiny_run)
    settings = [{}, {"max_words": 2}, {"sample": True}] * 3
    with ThreadPoolExecutor(11) as clients:
        clients.submit(server.caption, images[0])
        assert gate.reached.wait(30)
        cut_short = clients.submit(server.post, "/caption", data=images[0].read_bytes()[:100])
        answers = [clients.submit(server.caption, images[place], **own) for place, own in enumerate(settings)]
        server.wait_until_it_holds(11)
        gate.open.set()
    assert cut_short.result().json()["error"]["code"] == "invalid_image"
    expected = [alone.caption(images[place], **own) for place, own in enumerate(settings)]
    assert [answer.result()["caption"] for answer in answers] == expected


def test_each_request_in_a_batch_has_its_own_context(tmp_path_factory, image, monkeypatch):
    pipeline = pipeline_with_context(tmp_path_factory.getbasetemp())
    gate = Gate(pipeline, monkeypatch)
    with serving(pipeline) as server, ThreadPoolExecutor(6) as clients, openai_client(server) as client:
        answers = clients.map(lambda mood: server.caption(image, context=f"mood={mood}"), MOODS * 2)
        server.wait_until_it_holds(6)
        gate.open.set()
        assert list(answers) == [{"caption": f"{mood} shapes lie here"} for mood in MOODS * 2]
        assert max(gate.batch_sizes) > 1

        extra = {"context": {"mood": "grim"}}
        completion = client.chat.completions.create(model="any", messages=messages(data_url(image)), extra_body=extra)
        assert completion.choices[0].message.content == "grim shapes lie here"
        assert "does not know the context 'sunny'" in server.caption(image, context="mood=sunny")["notes"][0]
        refused = server.post("/caption", data=image.read_bytes(), params={"context": "place=Rome"})
        assert "The run reads: mood" in refused.json()["error"]["message"]


def test_an_export_of_a_tuned_vlm_is_served(vlm_run, images, tmp_path):
    export(Run(vlm_run), tmp_path / "export", ExportSettings())
    with serving(Pipeline.open(tmp_path / "export", {})) as server, ThreadPoolExecutor(3) as clients:
        served = [answer["caption"] for answer in clients.map(server.caption, images[:3])]
    assert served == Captioner.load(vlm_run).caption(images[:3])


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_finishes_the_requests_in_hand(tiny_run, pipeline, images, captioner, cap, monkeypatch, request):
    expected = captioner.caption(images[:3], max_words=3)
    gate = Gate(pipeline, monkeypatch)
    printed = []
    monkeypatch.setattr("cap.cli.serving.show", printed.append)
    monkeypatch.setattr("cap.cli.serving.Pipeline.open", lambda run, options: with_options(pipeline, options))
    monkeypatch.setenv("CAP_API_KEY", "right")

    def with_options(pipeline, options):
        monkeypatch.setattr(pipeline, "settings", pipeline.settings.with_options(options))
        return pipeline

    def use_and_stop():
        server = Client(wait_for(lambda: printed)[0])
        key = {"Authorization": "Bearer right"}
        try:
            assert server.get("/v1/models").status_code == 401
            sent = [threads.submit(server.post, "/caption", data=path.read_bytes(), headers=key) for path in images[:3]]
            server.wait_until_it_holds(3)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
        wait_for(lambda: is_refused(server.port))
        gate.open.set()
        return [answer.result().json()["caption"] for answer in sent]

    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    with ThreadPoolExecutor(4) as threads:
        captions = threads.submit(use_and_stop)
        cap("serve", tiny_run, "--port", 0, "--max-words", 3)
    assert printed[0].startswith("http://127.0.0.1:")
    assert captions.result() == expected
    assert gate.threads == {threading.main_thread()}
