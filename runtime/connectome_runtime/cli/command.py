"""What all commands share."""

from typing import Any

import click

from connectome_runtime.errors import ConnectomeError


class Command(click.Command):
    """Ends with one line and a non-zero exit, not a traceback, when input or system is at fault."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConnectomeError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"the package {error.name} is not installed; add the extra that docs/install.md"
                " lists for this command"
            ) from error
