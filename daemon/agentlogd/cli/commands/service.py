"""`agentlogd service`: run the daemon under systemd or launchd."""

import shutil
import sys

import click

from agentlogd import archive
from agentlogd.cli import options
from agentlogd.cli.options import given_overrides, overrides_in_force
from agentlogd.cli.output import format_table, print_json, print_text, say, warn
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.errors import UsageError
from agentlogd.service import installation
from agentlogd.service.managers import MANAGERS, NATIVE_KIND, service_state

INSTALL_FOR_GOOD = (
    "Install it for good, with `pipx install .` or `uv tool install .` in agentlogd's source"
    " folder, and run that copy."
)

kind_option = click.option(
    "--kind",
    type=click.Choice(list(MANAGERS)),
    default=NATIVE_KIND,
    help="The service manager. By default, this system's.",
)


@click.group("service")
@options.config_option
def command() -> None:
    """Run the daemon as a service of your user, under systemd or launchd."""


@command.command()
@kind_option
@click.option("--force", is_flag=True, help="Accept a program in a temporary or cache folder.")
@options.config_option
@options.output_option
@options.json_option
def install(kind: str, force: bool, as_json: bool) -> None:
    """Install and start the service, and wait until it answers.

    Run it again after changing PATH or an agent's variable.
    """
    manager, overrides, before = MANAGERS[kind], given_overrides(), service_state()
    config, definition = overrides.load(), installation.current_definition(overrides)
    if (part := installation.throwaway_part(definition)) and not force:
        raise UsageError(f"{part} is in a throwaway environment", INSTALL_FOR_GOOD)
    if not shutil.which("git", path=definition.variables["PATH"]):
        warn("git was not found; the archive needs it. Install it, then run this again.")
    if before and before.overrides.words and before.overrides != overrides:
        warn(f"the service had other options. To go back: {before.overrides.install_command}")
    daemon = installation.install(manager, definition, config)
    if as_json:
        print_json({"kind": kind, "file": manager.file(), "daemon": daemon})
    else:
        page = f", at http://{daemon.address}/" if daemon.address else ""
        print_text(f"Installed {paths.abbreviated(manager.file())}")
        print_text(f"The daemon is running, with pid {daemon.pid}{page}")
        print_text("See how it is doing with `agentlogd status`.")
    for hint in manager.hints():
        say(hint)
    if config.archive.remote:
        installation.check_archive(config, daemon, archive.check_remote)
        say("The service can reach the archive's remote.")


@command.command()
@kind_option
@options.config_option
@options.output_option
@options.json_option
def uninstall(kind: str, as_json: bool) -> None:
    """Stop and remove the service. All data is kept."""
    overrides = overrides_in_force()
    try:
        config = overrides.load()
    except UsageError as error:  # It may be the very reason for uninstalling.
        warn(f"{error.problem}; looking for data in the default places.")
        config = overrides.apply(Config())
    removed = installation.uninstall(MANAGERS[kind], config)
    kept = installation.kept_data(config, overrides.config_file)
    if as_json:
        print_json({"removed": removed, "kept": kept})
        return
    print_text(f"Removed {paths.abbreviated(removed)}" if removed else "No service is installed.")
    if kept:
        rows = [(name, paths.abbreviated(path)) for name, path in kept.items()]
        print_text("\n" + format_table(("Kept", "Where"), rows))


@command.command("print")
@kind_option
@options.config_option
@options.output_option
def print_file(kind: str) -> None:
    """Print the unit or plist that install would write."""
    definition = installation.current_definition(given_overrides())
    sys.stdout.buffer.write(MANAGERS[kind].render(definition))
    if part := installation.throwaway_part(definition):
        warn(f"{part} is in a throwaway environment. {INSTALL_FOR_GOOD}")
