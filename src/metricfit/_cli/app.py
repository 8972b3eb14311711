"""The list of commands, and their help."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from metricfit._cli import commands
from metricfit._cli.check_loss import check_loss
from metricfit._cli.commands import export, history
from metricfit._cli.demo import demo_command
from metricfit._cli.exits import quiet_when_the_reader_leaves
from metricfit._cli.options import Heading, note_repeats, option
from metricfit._report.content import typed
from metricfit._version import __version__

_NAME = "metricfit"
_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
# A formula may begin with a minus sign, and must not be read as a run of one-letter flags.
_FORMULAS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


class _Command(TyperCommand):
    """Plain help with the options under headings. Rich's help would take twice as long to appear."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given, ctx.meta["typed"] = list(args), [_NAME, str(self.name), *args]
        rest = super().parse_args(ctx, args)
        note_repeats(self.make_parser(ctx).parse_args(given)[2])
        return rest

    def invoke(self, ctx: Any) -> None:
        # Further out, Typer would catch a closed pipe and exit with status 1.
        with quiet_when_the_reader_leaves(), typed(ctx.meta["typed"]):
            super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [p for p in self.params if p.param_type_name == "argument"]
        return [*(p.metavar or str(p.name).upper() for p in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [own for own in self.get_params(ctx) if own.param_type_name == "option"]
        _under_headings(formatter, [(own, own.get_help_record(ctx)) for own in options])


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        _under_headings(
            formatter,
            [(own, (name.ljust(width), own.get_short_help_str(200))) for name, own in self.commands.items()],
        )


def _under_headings(formatter: Any, entries: list[tuple[Any, Any]]) -> None:
    """Each entry is an option or a command, and its line of help."""
    for heading in Heading:
        records = [
            record
            for own, record in entries
            if record and (getattr(own, "rich_help_panel", None) or Heading.GENERAL.value) == heading.value
        ]
        if records:
            with formatter.section(heading.value):
                formatter.write_dl(records)


def _print_version(asked: bool) -> None:
    if asked:
        with quiet_when_the_reader_leaves():
            print(f"{_NAME} {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Train a classifier for the measure that it will be judged on.

    Start with "metricfit demo". "metricfit COMMAND --help" lists a command's options.
    """


def build() -> Any:
    """The group of all commands."""
    app = typer.Typer(cls=_Group, add_completion=False, rich_markup_mode=None, context_settings=_SETTINGS)
    app.callback()(_root)
    functions: dict[Heading, list[Callable[..., None]]] = {
        Heading.MODEL: [demo_command(_run_step), commands.fit, commands.predict, history],
        Heading.TRUST: [commands.evaluate],
        Heading.WRONG_LABELS: [commands.audit],
        Heading.SIGN_OFF: [commands.info],
        Heading.DEPLOY: [export],
        Heading.WATCH: [commands.monitor, commands.adjust],
        Heading.THEORY: [check_loss],
    }
    for heading, own in functions.items():
        for function in own:
            settings = _FORMULAS if function is check_loss else {}
            app.command(cls=_Command, context_settings=settings, rich_help_panel=heading.value)(function)
    return typer.main.get_command(app)


def run(arguments: list[str]) -> None:
    """Run a command line. Ends in SystemExit, except after the help."""
    group = build()
    if text := _help(group, arguments):
        with quiet_when_the_reader_leaves():
            print(text)
    else:
        group.main(arguments, _NAME)


def _run_step(arguments: list[str]) -> None:
    build().main(arguments, _NAME, standalone_mode=False)


def _help(group: Any, arguments: list[str]) -> str | None:
    """The help, if that is all that was asked for. Parsing the flag would load Typer's validators."""
    *names, last = arguments or ["--help"]
    if last not in _SETTINGS["help_option_names"] or len(names) > 1 or not set(names) <= set(group.commands):
        return None
    context = typer.Context(group, info_name=_NAME, **_SETTINGS)
    for name in names:
        command = group.commands[name]
        context = typer.Context(command, parent=context, info_name=name, **command.context_settings)
    return context.get_help()
