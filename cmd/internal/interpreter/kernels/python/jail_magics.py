"""The notebook's additions to Python: !command, %magic, %%magic and name?."""

import ast
import contextlib
import io
import os
import re
import sys
import time
import types
from importlib import import_module  # what few cells need is imported late
from typing import Any, Callable, Dict, List, Optional

import jail_display

BUILTIN = "_jail_magics"
COMMANDS = ("ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
SHOWN_AS = {"html": "text/html", "markdown": "text/markdown", "latex": "text/latex", "svg": "image/svg+xml", "javascript": "application/javascript"}


class UsageError(Exception):
    pass


def rewrite(line: str) -> Optional[str]:
    """Returns the Python that a line stands for, or None if it is no magic."""
    found = re.fullmatch(r"(\s*)([\w.,\s]+=\s*)?(?:!(?!=)|%(\w+) ?)(.*)", line)
    if found:
        indent, target, name, rest = found.groups()
        return f"{indent}{target or ''}{BUILTIN}.line({name or ('sx' if target else 'system')!r}, {rest.strip()!r})"
    found = re.fullmatch(r"(\s*)(?:\?\??([\w.]+)|([\w.]+)\?\??)\s*", line)
    return f"{found[1]}help({found[2] or found[3]})" if found else None


def parse(source: str, name: str) -> Any:
    """Rewrites only a line that Python refuses, so a % or ! in a string or an expression is safe."""
    lines = re.split(r"\r\n?|\n", source)
    first = next((i for i, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), 0)
    indent = lines[first][: -len(lines[first].lstrip())]
    lines = [line[len(indent) :] if line.startswith(indent) else line for line in lines]
    if lines[first].startswith("%%"):
        magic, _, rest = lines[first][2:].partition(" ")
        body = "\n".join(lines[first + 1 :])
        lines[first:] = [f"{BUILTIN}.cell({magic!r}, {rest.strip()!r}, {body!r})"]
    while True:
        try:
            return compile("\n".join(lines), name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError as error:
            # Python may notice a magic only further on, as at the end of a line that it continues.
            at = min(error.lineno or 1, len(lines)) - 1
            while at > 0 and lines[at - 1].endswith("\\"):
                at -= 1
            end = at
            while end + 1 < len(lines) and lines[end].endswith("\\"):
                end += 1
            python = rewrite("\n".join(lines[at : end + 1]).replace("\\\n", " "))
            if python is None:
                raise
            lines[at : end + 1] = [python] + [""] * (end - at)


def shell(command: str, capture: bool = False) -> Any:
    subprocess = import_module("subprocess")
    program = import_module("shutil").which("bash") or "/bin/sh"
    # A child writes past a sys.stdout that was replaced, as by %%capture.
    relay = not capture and sys.stdout is not sys.__stdout__
    pipes = {"stdout": subprocess.PIPE if capture or relay else None, "stderr": subprocess.PIPE if relay else None}
    done = subprocess.run([program, "-c", command], errors="replace", **pipes)
    if relay:
        sys.stdout.write(done.stdout)
        sys.stderr.write(done.stderr)
    return done


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e9:.4g} ns"


class Magics:
    """A method line_NAME is %NAME, and cell_NAME is %%NAME."""

    def __init__(self, variables: Dict[str, Any], evaluate: Callable[[str, str], object]) -> None:
        self.variables, self.evaluate = variables, evaluate
        self.local: Dict[str, Any] = {}

    def find(self, kind: str, mark: str, name: str, more: Any) -> Any:
        if not hasattr(self, kind + name):
            known = sorted([method[len(kind) :] for method in dir(self) if method.startswith(kind)] + list(more))
            raise UsageError(f"there is no {mark}{name}; there are " + ", ".join(mark + other for other in known))
        return getattr(self, kind + name)

    def line(self, name: str, rest: str) -> object:
        self.local = sys._getframe(1).f_locals
        if name in COMMANDS:
            name, rest = "system", f"{name} {rest}"
        return self.find("line_", "%", name, COMMANDS)(rest)

    def cell(self, name: str, rest: str, body: str) -> object:
        self.local = {}
        if name in SHOWN_AS:
            jail_display.publish({"text/plain": body, SHOWN_AS[name]: body})
            return None
        return self.find("cell_", "%%", name, SHOWN_AS)(rest, body)

    def expand(self, text: str) -> str:
        """Fills in $name and {expression} where they use the cell's variables, and leaves the rest to the shell."""
        scope = {**self.variables, **self.local}

        def fill(found: Any) -> str:
            expression = found[1] or found[2]
            with contextlib.suppress(Exception):
                if not scope.keys().isdisjoint(compile(expression, "", "eval").co_names):
                    return str(eval(expression, scope))
            return str(found[0])

        return re.sub(r"\$(\w+)|(?<!\$)\{([^{}]+)\}", fill, text)

    def words(self, text: str) -> List[str]:
        return [os.path.expanduser(word) for word in import_module("shlex").split(self.expand(text))]

    def line_system(self, command: str) -> None:
        self.variables["_exit_code"] = shell(self.expand(command)).returncode

    def line_sx(self, command: str) -> object:
        return shell(self.expand(command), capture=True).stdout.splitlines()

    def line_pip(self, rest: str) -> None:
        self.line_system(f"{import_module('shlex').quote(sys.executable)} -m pip {rest}")
        # Python looks at the user's packages only if their folder was there when it started.
        site = import_module("site")
        if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
            site.addsitedir(site.getusersitepackages())
        import_module("importlib").invalidate_caches()

    def line_cd(self, folder: str) -> None:
        os.chdir(" ".join(self.words(folder or "~")))
        print(os.getcwd())

    def line_pwd(self, _: str) -> str:
        return os.getcwd()

    def line_env(self, rest: str) -> object:
        name, *value = re.split(r"\s*=\s*|\s+", self.expand(rest), maxsplit=1)
        if not value:
            return os.environ[name] if name else dict(os.environ)
        os.environ[name] = value[0]
        return None

    def line_matplotlib(self, _: str) -> None:
        """Figures are always inline."""

    def line_config(self, _: str) -> None:
        print("%config, %load_ext and %autoreload do nothing here.", file=sys.stderr)

    line_load_ext = line_reload_ext = line_autoreload = line_config

    def own_names(self) -> List[str]:
        return sorted(name for name in self.variables if not name.startswith("__"))

    def line_who(self, _: str) -> None:
        print(*(name for name in self.own_names() if not name.startswith("_")))

    def line_reset(self, _: str) -> None:
        for name in self.own_names():
            del self.variables[name]

    def line_run(self, rest: str) -> None:
        before, sys.argv = sys.argv, self.words(rest)
        try:
            made = import_module("runpy").run_path(sys.argv[0], run_name="__main__")
        finally:
            sys.argv = before
        self.variables.update({name: value for name, value in made.items() if not name.startswith("__")})

    def line_time(self, code: str) -> object:
        wall, cpu = time.perf_counter(), time.process_time()
        value = self.evaluate(code, "<timed>")
        print(f"CPU time: {duration(time.process_time() - cpu)}\nWall time: {duration(time.perf_counter() - wall)}")
        return value

    def cell_time(self, _: str, body: str) -> object:
        return self.line_time(body)

    def line_timeit(self, rest: str) -> None:
        self.cell_timeit(rest, "")

    def cell_timeit(self, rest: str, body: str) -> None:
        counts = {"n": 0, "r": 5}
        while option := re.match(r"-([nr]) ?(\d+)\s*", rest):
            counts[option[1]], rest = int(option[2]), rest[option.end() :]
        timer = import_module("timeit").Timer(body or rest, rest if body else "", globals={**self.variables, **self.local})
        loops = counts["n"] or timer.autorange()[0]
        print(f"{duration(min(timer.repeat(counts['r'], loops)) / loops)} per loop (best of {counts['r']} runs, {loops} loops each)")

    def cell_bash(self, _: str, body: str) -> None:
        shell(body).check_returncode()

    cell_sh = cell_bash

    def cell_writefile(self, rest: str, body: str) -> None:
        *options, name = self.words(rest) or [""]
        with open(name, "a" if "-a" in options else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
        print("Wrote", name)

    def cell_capture(self, name: str, body: str) -> None:
        stdout, stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            self.evaluate(body, "<captured>")
        if name:
            self.variables[name] = types.SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())
