"""`connectome-train`. Each model's command imports PyTorch only when it runs."""

from importlib import import_module

import click

MODELS = ("diffuser", "gtg", "classifier")


class Models(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODELS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODELS:
            return None
        return import_module(f"connectome_training.{cmd_name}.command").main


@click.group(cls=Models)
def main() -> None:
    """Train a model and write its checkpoint. Run the same command again to resume."""


if __name__ == "__main__":
    main()
