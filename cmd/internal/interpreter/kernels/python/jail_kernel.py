"""Runs cells, one for each request, in a lasting __main__."""

import ast
import builtins
import contextlib
import importlib
import json
import linecache
import os
import re
import signal
import sys
import traceback
import types
from typing import Any, Dict, Iterator, Optional

import jail_channel
import jail_display
import jail_libraries
import jail_magics

CO_COROUTINE = 0x80  # as in inspect, which is slow to import


class Kernel:
    def __init__(self) -> None:
        self.main = types.ModuleType("__main__")
        self.magics = jail_magics.Magics(vars(self.main), self.evaluate)
        self.cells = 0
        self.in_cell = False
        self.loop: Any = None

    def interrupt(self, *_: object) -> None:
        if self.in_cell:
            raise KeyboardInterrupt

    def run_tree(self, tree: Any, name: str, mode: str) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        value = eval(code, vars(self.main))
        if code.co_flags & CO_COROUTINE:
            self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
            task = self.loop.create_task(value)
            try:
                return self.loop.run_until_complete(task)
            finally:
                task.cancel()  # an interrupt may have stopped the loop and not the cell
        return value

    def evaluate(self, source: str, name: str) -> object:
        """Returns the value of the last expression, unless a semicolon follows it."""
        linecache.cache[name] = (len(source), None, (source + "\n").splitlines(True), name)
        tree = jail_magics.parse(source, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.run_tree(tree, name, "exec")
        value = last and self.run_tree(ast.Expression(last.value), name, "eval")
        return None if re.fullmatch("[^#]*;", source.rstrip().rpartition("\n")[2]) else value

    def execute(self, source: str) -> None:
        importlib.invalidate_caches()  # other tools may have written modules
        value = self.evaluate(source, f"<cell {self.cells}>")
        if value is not None:
            vars(builtins)["_"] = value
            jail_display.show(value, main=True)
        jail_libraries.show_figures()

    def run(self, request: Dict[str, Any]) -> int:
        """Returns the cell's exit code."""
        self.cells += 1
        jail_libraries.begin_cell(request["hide_saved"])
        if getattr(vars(sys).get("stdin"), "closed", False):  # as exit() leaves it
            sys.stdin = open(os.devnull)
        try:
            with variables(request["env"] or {}):
                try:
                    self.in_cell = True
                    self.execute(request["code"])
                finally:
                    self.in_cell = False
        except SystemExit as stop:
            code = stop.code & 0xFF if isinstance(stop.code, int) else int(stop.code is not None)
            if code != 0:
                send_error(stop, "" if isinstance(stop.code, int) else f"{stop.code}\n")
            return code
        except BaseException as error:
            send_error(error, format_traceback(error))
            jail_libraries.close_figures()
            return 1
        return 0


@contextlib.contextmanager
def variables(added: Dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in added}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def format_traceback(error: BaseException) -> str:
    """Leaves out the kernel's own frames."""
    report = traceback.TracebackException.from_exception(error)
    part: Optional[traceback.TracebackException] = report
    while part is not None:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith("<jail_")]
        part = part.__cause__ or part.__context__
    return "".join(report.format())


def send_error(error: BaseException, text: str) -> None:
    try:
        value = str(error)
    except Exception:
        value = "<str() failed>"
    flush()
    if jail_channel.forked():
        os.write(jail_channel.STDERR, text.encode(errors="replace"))
    fields = {"name": type(error).__name__, "value": jail_display.cut(value), "traceback": jail_display.cut(text)}
    jail_channel.send(jail_channel.STDERR, {"error": fields})  # there, it follows what the cell has printed


def flush() -> None:
    for name in ("stdout", "stderr"):
        with contextlib.suppress(Exception):  # the cell closed or replaced it
            vars(sys)[name].flush()


def serve() -> None:
    kernel = Kernel()
    jail_libraries.install()
    vars(builtins).update({"display": jail_display.display, jail_magics.BUILTIN: kernel.magics})
    sys.path.insert(0, "")
    sys.modules["jail_boot"], sys.modules["__main__"] = sys.modules["__main__"], kernel.main
    signal.signal(signal.SIGINT, kernel.interrupt)
    for request in jail_channel.requests:
        code = kernel.run(json.loads(request))
        flush()
        if jail_channel.forked():
            os._exit(code)
        for stream in (jail_channel.STDOUT, jail_channel.STDERR):
            jail_channel.send(stream, {"exit": code})
