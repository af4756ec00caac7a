"""The `avpdn-stream` command. Its modules import the library only once there is work to do."""

import logging
import signal
from typing import Any

import click

from avpdn_stream.cli import export, review
from avpdn_stream.cli.batch import batch
from avpdn_stream.cli.bench import bench
from avpdn_stream.cli.doctor import doctor
from avpdn_stream.cli.evaluate import evaluate
from avpdn_stream.cli.run import run
from avpdn_stream.cli.terminal import mask_passwords, show_log
from avpdn_stream.cli.train import ablate, train
from avpdn_stream.core.errors import AvpdnError, UsageError


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        mask_passwords()
        return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        """Turns each failure with a plain cause into one line and its exit status."""
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            context.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            context.exit(141)  # A shell reports SIGPIPE like this.
        except (AvpdnError, OSError) as error:
            named = isinstance(error, OSError) and error.filename and error
            cause = f"{named.filename}: {named.strerror}" if named else str(error)
            logging.getLogger("avpdn_stream").error("%s", cause)
            context.exit(2 if isinstance(error, UsageError) else 1)


@click.group(
    cls=_Commands,
    commands=[
        run,
        batch,
        *review.COMMANDS,
        *export.COMMANDS,
        evaluate,
        train,
        ablate,
        bench,
        doctor,
    ],
    context_settings={"max_content_width": 100},
)
@click.version_option(package_name="avpdn-stream")
def main() -> None:
    """Find polyps in colonoscopy recordings and live feeds.

    Research software, not a medical device.
    """
    show_log()
