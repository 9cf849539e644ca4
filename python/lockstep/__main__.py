"""From a Hugging Face model to a job for `train`, and from its run back to a model."""

import argparse
import sys

from lockstep import ExportError, InputError, prepare, save
from lockstep.hub.tasks import TASKS


def key_and_column(text: str) -> tuple[str, str]:
    key, _, column = text.partition("=")
    if not key or not column:
        raise argparse.ArgumentTypeError(f"{text!r} must be KEY=COLUMN, as in text=review")
    return key, column


def add_prepare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a name on the Hugging Face hub, or a folder")
    add("--task", required=True, choices=TASKS)
    rows = "CSV, JSON, JSON Lines, Parquet, plain text, a folder saved by Datasets, or one of images"
    add("--train", required=True, nargs="+", metavar="FILE", help=rows)
    add("--valid", nargs="+", metavar="FILE", help="by default a part of --train is held out")
    add("--test", nargs="+", metavar="FILE")
    add("--output", required=True, metavar="DIR", help="a new folder for the job")
    add("--max-length", type=int, metavar="N", help="in tokens; by default the model's limit, and at most 2,048")
    add("--lora", type=int, metavar="RANK", help="train adapters of this rank, and freeze the model")
    add("--lora-alpha", type=float, metavar="X", help="by default twice the rank")
    add("--lora-targets", type=lambda text: text.split(","), metavar="NAMES", help="or all-linear; by default PEFT's")
    add("--key", type=key_and_column, action="append", dest="keys", metavar="KEY=COLUMN", help="as in text=review")
    add("--encoding", metavar="NAME", help="of text files that are not UTF-8")
    add("--delimiter", metavar="CHAR", help="of CSV files; by default the header's comma, semicolon or tab")
    add(
        "--link-weights",
        action=argparse.BooleanOptionalAction,
        help="leave the weights in the model's own files, and load only two layers; by default from 100M parameters",
    )
    add("--seed", type=int, help="for new weights, and for the run (42)")


def add_save(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", help="the run's --output folder, or one of its checkpoints")
    add("--output", required=True, metavar="DIR", help="a new folder for the model")
    add("--merge", action="store_true", help="for LoRA: the whole model, and not only the adapter")
    add("--which", choices=["best", "last", "ema"], help="by default the weights that the run tested")
    add("--job", metavar="DIR", help="the folder from `lockstep prepare`, if it has moved since the run")


def main() -> None:
    parser = argparse.ArgumentParser(prog="lockstep", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for function, add_arguments in ((prepare, add_prepare), (save, add_save)):
        purpose = str(function.__doc__).partition("\n")[0]
        command = commands.add_parser(
            function.__name__, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        )
        add_arguments(command)
        command.add_argument("--trust-remote-code", action="store_true", help="run code that comes with the model")
        command.set_defaults(function=function)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = vars(parser.parse_args())
    if "keys" in arguments:
        arguments["keys"] = dict(arguments["keys"])
    try:
        arguments.pop("function")(**arguments)
    except (InputError, ExportError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, OSError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
