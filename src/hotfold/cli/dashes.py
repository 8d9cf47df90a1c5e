"""The parser drops `--`, and would take a stray word before it for the start of the user's command."""

import shlex
from typing import Any

from typer.core import TyperCommand


class DashedCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after = args[args.index("--") + 1 :] if "--" in args else None
        rest = super().parse_args(ctx, args)
        command = list(ctx.params.get("command") or ())
        if after is not None and len(command) > len(after) and not ctx.resilient_parsing:
            stray = shlex.join(command[: len(command) - len(after)])
            advice = "; `hotfold app optimize` takes several files at once" * (self.name in ("optimize", "record"))
            is_nested = ctx.parent and ctx.parent.info_name in ("app", "context")
            ctx.fail(f"Unexpected {stray} before --. The whole command goes after --{'' if is_nested else advice}.")
        return rest
