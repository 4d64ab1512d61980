"""`cap train`, with one subcommand for each model."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..core.console import is_first_process, notice
from ..core.errors import CapError, require, shell_command, short_list
from ..models.decoder import Decoder
from ..models.registry import DECODERS, find_decoder
from ..train import train
from ..train.stopping import Stopped
from ..train.unused import FITTED_TOKENIZER_SETTINGS
from ..trained.files import is_run
from ..trained.held_out import unseen_rows
from ..trained.run import Run
from .command import build_command, new_app
from .flags import given, show
from .model_flags import model_flags

Recipe = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE.toml", help="A named set of settings, or your own file of them. Flags override it."
    ),
]

_SUMMARIES = {
    "vlm": "Tune a pretrained vision-language model. It needs only a few hundred captions.",
    "han": "The Hierarchical Attention Network, over patches, objects and concepts.",
    "cnn": "CNN+CNN, a convolutional decoder.",
    "updown": "Two LSTMs with attention to one level.",
    "nic": "One LSTM on the global feature.",
    "transformer": "A transformer decoder.",
    "aoa": "Attention on Attention.",
    "m2": "The Meshed-Memory Transformer.",
}
_OWN_DECODER = re.compile(r".+\.py:\w+")


class _ModelGroup(TyperGroup):
    """Makes a model's subcommand when it is asked for. The model may be named anywhere, or implied by a run."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(DECODERS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return _model_command(cmd_name)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        model = _requested_model(args)
        if model:
            return super().parse_args(ctx, [model, *args])
        asks_for_help = not args or not set(args).isdisjoint(ctx.help_option_names)
        require(asks_for_help, f"Name the model: {short_list(DECODERS, len(DECODERS))}, or your own FILE.py:CLASS.")
        return super().parse_args(ctx, ["--help"] if args else [])

    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Models"):
            formatter.write_dl([*_SUMMARIES.items(), ("FILE.py:CLASS", "A decoder of your own.")])
        _model_command(None).format_options(ctx, formatter)


train_command = new_app(cls=_ModelGroup, subcommand_metavar="MODEL [FLAGS]")


@train_command.callback()
def _describe() -> None:
    """Train a decoder from a store: cross-entropy, then self-critical training. The best model by validation is kept.

    The defaults below are those of most light decoders. `cap train MODEL --help` gives a model's own flags and
    defaults. With --from, the model may be left out.

    \b
    Examples:
      cap train vlm --features data/mine.h5 --out runs/v1
      cap train --from runs/v1 --features data/mine.h5 --out runs/v2
      cap train cnn --features data/coco.h5 --recipe paper --resume
    """


def _requested_model(arguments: list[str]) -> str | None:
    """The model's name, among what the flags of all models leave over. Otherwise that of the parent or resumed run."""
    parsed = _model_command(None).make_context(
        "train", list(arguments), resilient_parsing=True, ignore_unknown_options=True
    )
    words = parsed.args
    if words and not words[0].startswith("-"):
        return words[0]
    for word in words:
        if word in DECODERS or _OWN_DECODER.fullmatch(word):
            return word

    folder = parsed.params["start_from"]
    if not folder and parsed.params["resume"] and parsed.params["out"]:
        folder = parsed.params["out"]
        is_there = is_run(Path(folder))
        require(is_there, f"{folder}: there is no run to resume. Check --out, or name a model to start a new one.")
    if not folder:
        return None
    config = Run(folder).config
    require(not config.own_code, f"{folder}: its decoder is your own. Name it: cap train FILE.py:{config.model} ...")
    require(config.model in DECODERS, f"{folder}: this cap has no model called {config.model}. Upgrade cap.")
    return config.model


def _model_command(name: str | None) -> Any:
    """Without a name, a command with the flags that all models have."""
    decoder = find_decoder(name) if name else None
    summary = _SUMMARIES.get(name or "", "Train a decoder of your own.")
    if decoder and decoder.recipes:
        summary += f"\n\nRecipes: {', '.join(decoder.recipes)}. A default that names a number of images depends on the "
        summary += "size of the training split."
    if name:
        summary += f"\n\n\b\nExample:\n  cap train {name} --features data/my-photos.h5"
    command = build_command(name or "train", _train_function(name, decoder), summary)
    command.allow_extra_args = True  # the model's name is among them
    if decoder and decoder.pretrained:
        for parameter in command.params:
            if parameter.name in (*FITTED_TOKENIZER_SETTINGS, "prior"):
                parameter.hidden = True  # they stay, so that they are refused with a reason
    return command


def _train_function(name: str | None, decoder: type[Decoder] | None) -> Callable[..., None]:
    @model_flags(decoder)
    def command(
        invocation: typer.Context,
        features: Annotated[Path | None, typer.Option(help="The store to train from.")] = None,
        out: Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/MODEL.")] = None,
        start_from: Annotated[Path | None, typer.Option("--from", help="Start from this run's weights.")] = None,
        resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
        overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")] = False,
        recipe: Recipe = None,
        images: Annotated[
            Path | None,
            typer.Option(help="For --finetune and --reward: the images, if they moved.", rich_help_panel="Features"),
        ] = None,
        weights: Annotated[
            Path | None,
            typer.Option(help="For vlm and --finetune: the weights, if they moved.", rich_help_panel="Features"),
        ] = None,
        **options: Any,
    ) -> None:
        assert name and decoder
        stray = [word for word in invocation.args if word != name]
        require(not stray, f"{short_list(stray)}: no such model or flag here. A store is named with --features.")
        try:
            folder = train(
                decoder,
                features,
                out=out,
                recipe=recipe,
                resume=resume,
                overwrite=overwrite,
                start_from=start_from,
                weights=weights,
                images=images,
                **given(options),
            )
        except Stopped as stopped:
            raise typer.Exit(128 + stopped.number) from None
        if is_first_process():
            run = Run(folder)
            show(f"{folder}: {_outcome(run)}")
            needed_again = {
                "--decoder": name if run.config.own_code else None,
                "--features": features if resume or start_from else None,
                "--weights": weights,
                "--images": images,
            }
            _suggest_next(run, start_from, needed_again)

    return command


def _outcome(run: Run) -> str:
    log = run.log
    kept = log.kept
    untuned = log.untuned
    assert kept
    if kept is untuned:
        return f"kept the untuned model, with validation CIDEr {kept.cider_text()}: no epoch did better"
    text = f"kept {kept.phase} epoch {kept.epoch}"
    if kept.val_cider is not None:
        text += f", with validation CIDEr {kept.cider_text()}"
    if untuned:
        text += f"; {'its parent' if run.config.parent else 'untuned'} {untuned.cider_text()}"
    return text


def _suggest_next(run: Run, parent: Path | None, flags: dict[str, Any]) -> None:
    """Suggests scoring the run, beside its parent if that can read the same features. Else, captioning an image."""
    store = run.open_store(flags["--features"])
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    comparable = parent and Run(parent).config.networks == run.config.networks
    for split in ("val", "test"):  # test is for the final score
        with suppress(CapError):  # if the run has trained on all of them
            if any(store.captions(row) for row in unseen_rows([run], store, split).rows):
                start = ["compare", parent, run.folder] if comparable else ["eval", "--run", run.folder]
                notice(f"Next: {shell_command('cap', *start, '--split', split, *words)}")
                return
    if store.index.sources[0].root and all(network.extracted for network in run.config.networks.values()):
        words = [word for flag in ("--decoder", "--weights") if flags[flag] for word in (flag, flags[flag])]
        image = store.image_path(0, flags["--images"])
        notice(f"Next: {shell_command('cap', 'caption', image, '--run', run.folder, *words)}")
