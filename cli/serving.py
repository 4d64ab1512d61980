"""`cap serve`."""

import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..core.device import device_name
from ..infer.pipeline import Pipeline
from ..infer.server.access import Access
from ..infer.server.listening import Server, address_of, listen
from ..infer.settings import CaptionSettings
from .flags import flags_of, given, show


@flags_of(CaptionSettings)
def serve_command(
    run: Annotated[Path, typer.Argument(help="A run's or an export's folder, or hf:USER/NAME.")],
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but this machine's needs a key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="CAP_API_KEY", help="Clients must send this as a bearer token.")
    ] = None,
    **options: Any,
) -> None:
    """It has a page at /, POST /caption, and OpenAI's POST /v1/chat/completions, where a message's text is not read.
    The decoding flags are the defaults of every request.

    \b
    Examples:
      cap serve runs/han
      curl --data-binary @cat.jpg http://127.0.0.1:8000/caption
    """
    access = Access(host, api_key)
    with listen(host, port) as listener:  # a port that is taken should not wait for the model
        pipeline = Pipeline.open(run, given(options))
        server = Server(pipeline, access)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.stop)
        notice(f"Serving {run} on {device_name(pipeline.device)}. Open this address in a browser; Ctrl+C stops it.")
        show(address_of(listener))
        server.run(listener)
