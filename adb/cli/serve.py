import click

from adb.report.terminal import printable


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("--model", help="The same as MODEL.")
@click.option("--revision", help="A commit, tag or branch of a hub model.")
@click.option("--gpus", metavar="0,1|all", help="[default: CUDA_VISIBLE_DEVICES, else 0]")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="On 127.0.0.1.  [default: 8080 for TGI, else any free one]",
)
@click.option(
    "--wait", default=3600.0, metavar="SECONDS", show_default=True, help="For TGI to load."
)
@click.option("--stop", is_flag=True, help="Stop the server that this command started.")
def serve(
    name: str | None,
    model: str | None,
    revision: str | None,
    gpus: str | None,
    port: int | None,
    wait: float,
    stop: bool,
) -> None:
    """Start a model's server in the background, for "adb audit" to find.

    MODEL is a profile (qwen, mistral, phi3) or any hub id, which TGI serves on a GPU; or it is
    "embedded" or a GGUF, which run on the CPU. With no MODEL it is qwen where TGI can run, and
    the embedded model elsewhere. This prints the server's URL once it is ready.

    \b
    Example:
      adb serve phi3 --gpus 0,1
    """
    from adb.inference.serving import serve as serving

    if (name and model) or (stop and (name or model)):
        raise click.UsageError("Give only one of MODEL, --model and --stop.")
    if stop:
        stopped = serving.stop()
        message = f"Stopped {stopped.model}." if stopped else "Nothing was being served."
    else:
        started = serving.serve(name or model, revision=revision, gpus=gpus, port=port, wait=wait)
        message = f'{started.model} is ready for "adb audit". Stop it with "adb serve --stop".'
        click.echo(started.url)
    click.echo(printable(message), err=True)
