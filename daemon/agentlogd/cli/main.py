"""The entry point: the daemon, `--once`, and the way to the subcommands."""

import gc
import io
import os
import pkgutil
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from agentlogd import __version__
from agentlogd.cli import commands, options
from agentlogd.cli.output import finish_printing, say
from agentlogd.core.config import Address, Config, parse_listen
from agentlogd.core.errors import AgentlogdError, explain

PRIVATE_UMASK = 0o077
ONLY_WITH_ONCE = ("dry_run", "everything", "repo", "textfile", "as_json", "ship")
PURPOSES = {
    "See what agents are doing": ["ui", "now", "tail"],
    "Look back": ["search", "sessions", "show", "resume", "calls", "usage", "report", "mcp"],
    "Keep it running": ["service", "status", "index"],
    "Keep things private": ["forget"],
    "Use several machines": ["archive", "wiki", "ship", "fleet"],
    "Look after your agents": ["audit", "doctor", "review"],
}


class LazyGroup(click.Group):
    """Finds subcommands as modules, and imports only the one that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # Click suggests only among those that are loaded.
            names = self.list_commands(ctx)
            raise click.NoSuchCommand(error.command_name, possibilities=names, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        others = [name for name in names if not any(name in some for some in PURPOSES.values())]
        width = max(map(len, names))
        for purpose, some in (PURPOSES | {"Other commands": others}).items():
            rows = [
                (name.ljust(width), command.get_short_help_str(2 * formatter.width))
                for name in some
                if (command := self.get_command(ctx, name))
            ]
            if rows:
                with formatter.section(purpose):
                    formatter.write_dl(rows)


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@options.config_option
@options.output_option
@click.option(
    "--listen",
    type=options.Parsed("address", lambda text: parse_listen(text) or text),
    metavar="HOST:PORT|off",
    help="Where the daemon serves /, /metrics and /healthz.",
)
@click.option("--once", is_flag=True, help="Export what is new, then exit.")
@click.option("--ship", is_flag=True, help="Then ship it all, as the last step of a CI job.")
@options.provider_option
@click.option("--dry-run", is_flag=True, help="Say what would be written, and create nothing.")
@click.option("--all", "everything", is_flag=True, help="Read everything again; correct the log.")
@click.option(
    "--repo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="PATH",
    help="Only this repository's sessions, to PATH/logs/orchestrator.",
)
@click.option(
    "--settle-after",
    type=options.DURATION,
    help="Write a call that has no result as pending once it is this old.",
)
@click.option("--textfile", type=options.PATH, metavar="FILE", help="Also write metrics to FILE.")
@options.json_option
@click.version_option(__version__, prog_name="agentlogd", message="%(prog)s %(version)s")
@click.pass_context
def agentlogd(context: click.Context, /, once: bool, listen: Any, **given: Any) -> None:
    """Write every tool call of your coding agents exactly once, with its outcome, to JSONL.

    With no command, run the daemon in the foreground. --ship, --dry-run, --all, --repo, --textfile
    and --json go with --once.
    """
    if os.path.expanduser("~") == "~":
        problem = "there is no home folder: HOME is not set, and this user has no account"
        raise AgentlogdError(problem, "Set HOME to the folder that holds the agents' files.")
    if context.invoked_subcommand:
        hint = f"does not go before the command {context.invoked_subcommand}"
        _refuse(context, ("once", "listen", *given), hint)
    elif once:
        from agentlogd.cli.once import run_once

        context.exit(run_once(**given))
    else:
        _refuse(context, ONLY_WITH_ONCE, "needs --once")
        _run_daemon(listen, given["providers"], given["settle_after"])


def _run_daemon(
    listen: Address | str | None, providers: tuple[str, ...], settle_after: float | None
) -> NoReturn:
    from agentlogd.runtime import daemon
    from agentlogd.runtime.live_config import LiveConfig

    overrides = options.given_overrides()

    def load() -> Config:
        config = overrides.load()
        if listen is not None:
            config = replace(config, listen=listen if isinstance(listen, Address) else None)
        return config if settle_after is None else replace(config, settle_after=settle_after)

    daemon.run(LiveConfig(overrides.file, load), providers)


def _refuse(context: click.Context, names: tuple[str, ...], reason: str) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} {reason}.")


def main() -> None:
    users_umask = os.umask(PRIVATE_UMASK)
    gc.set_threshold(50_000)  # Reading makes millions of objects and next to no cycles.
    if sys.stdout is None:  # It was closed, as by `>&-`.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if find_spec("fcntl") is None:
            raise AgentlogdError(
                "only Linux and macOS are supported, since its locks need fcntl",
                "On Windows, run it in WSL.",
            )
        try:
            agentlogd(prog_name="agentlogd", obj=users_umask)
        finally:
            finish_printing()
    except (AgentlogdError, OSError) as error:
        failure = explain(error)
        say(f"agentlogd: {failure}")
        sys.exit(failure.exit_code)
    finally:
        gc.freeze()  # Or the interpreter would look for garbage several times on its way out.
