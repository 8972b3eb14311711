"""The list of commands, and their help."""

from copy import copy
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from metricfit._cli import commands
from metricfit._cli.demo import demo
from metricfit._cli.exits import quiet_when_the_reader_leaves
from metricfit._errors import InputError, listed
from metricfit._options import Heading
from metricfit._report.content import typed
from metricfit._version import __version__

_NAME = "metricfit"
_COMMANDS = {
    Heading.MODEL: [demo, commands.fit, commands.predict, commands.history],
    Heading.TRUST: [commands.evaluate],
    Heading.NOISE: [commands.audit],
    Heading.SIGN_OFF: [commands.info],
    Heading.DEPLOY: [commands.export, commands.compile],
    Heading.WATCH: [commands.monitor, commands.adjust],
    Heading.THEORY: [commands.check_loss],
}
_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
# A formula may begin with a minus sign, and must not be read as a run of one-letter flags.
_FORMULAS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


class _Command(TyperCommand):
    """Plain help with the options under headings. Rich's help would take twice as long to appear."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # Parsing empties the list.
        ctx.meta["typed"] = [_NAME, str(self.name), *given]
        rest = super().parse_args(ctx, args)
        self._refuse_repeats(ctx, given)
        return rest

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """Refuse different values for a flag that takes one. Typer would keep the last."""
        gatherer = copy(self)  # Its flags keep every value.
        gatherer.params = [copy(param) for param in self.params]
        single = [p for p in gatherer.params if isinstance(p, TyperOption) and not (p.multiple or p.is_flag)]
        for option in single:
            option.multiple = True
        values = gatherer.make_parser(ctx).parse_args(args)[0]
        for option in single:
            if len(set(given := values.get(str(option.name), ()))) > 1:
                flag = max(option.opts, key=len)
                raise InputError(f"{flag} takes one value, but was given {listed(given)}. Keep one.")

    def invoke(self, ctx: Any) -> None:
        # Further out, Typer would catch a closed pipe and exit with status 1.
        with quiet_when_the_reader_leaves(), typed(ctx.meta["typed"]):
            super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [p for p in self.params if p.param_type_name == "argument"]
        return [*(p.metavar or str(p.name).upper() for p in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [p for p in self.get_params(ctx) if p.param_type_name == "option"]
        _under_headings(formatter, {option: option.get_help_record(ctx) for option in options})


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        lines = {
            each: (name.ljust(width), each.get_short_help_str(200)) for name, each in self.commands.items()
        }
        _under_headings(formatter, lines)


def _under_headings(formatter: Any, lines: dict[Any, Any]) -> None:
    """Write the line of help of each option, or command, under its heading."""
    for heading in Heading:
        section = [
            line
            for entry, line in lines.items()
            if line and (getattr(entry, "rich_help_panel", None) or Heading.GENERAL.value) == heading.value
        ]
        if section:
            with formatter.section(heading.value):
                formatter.write_dl(section)


def _print_version(asked: bool) -> None:
    if asked:
        with quiet_when_the_reader_leaves():
            print(f"{_NAME} {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", help="Show the version and exit.", callback=_print_version, is_eager=True
)


def _root(version: Annotated[bool, _VERSION] = False) -> None:
    """Train a classifier for the measure that it will be judged on.

    Start with "metricfit demo". "metricfit COMMAND --help" lists a command's options.
    """


def build() -> Any:
    """The group of all commands."""
    app = typer.Typer(cls=_Group, add_completion=False, rich_markup_mode=None, context_settings=_SETTINGS)
    app.callback()(_root)
    for heading, functions in _COMMANDS.items():
        for function in functions:
            settings = _FORMULAS if function is commands.check_loss else {}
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
