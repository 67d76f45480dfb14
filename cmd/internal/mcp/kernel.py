"""The lasting Python behind run_code.

The first line of stdin is a token, and each later one is a cell as a JSON string.
A cell's output goes straight to stdout and stderr. Its reply follows on stdout as
lines of TOKEN+PIECE, and then TOKEN. on each stream ends the cell. Those lines are
short enough to be written whole, whatever else shares the pipes.
"""

import sys

sys.path.pop(0)  # until we have loaded, so that a json.py of the user's cannot break us

import ast
import base64
import importlib
import importlib.machinery
import inspect
import io
import json
import linecache
import os
import signal
import traceback
import types
from typing import Any, Dict, List

MAX_FIGURES = 8
MAX_FIGURE_BYTES = 3 << 20
MAX_ENCODED_BYTES = 8 << 20  # clients drop a message of 10 MiB
PIECE_BYTES = 3000


class Kernel:
    def __init__(self) -> None:
        self.main = types.ModuleType("__main__")
        self.figures: List[str] = []
        self.cells = 0
        self.in_cell = False
        self.loop: Any = None

    def interrupt(self, *_: object) -> None:
        if self.in_cell:
            raise KeyboardInterrupt

    def find_spec(self, name: str, path: Any, target: object = None) -> Any:
        """Makes pyplot.show return figures, once pyplot is imported."""
        spec: Any = name == "matplotlib.pyplot" and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        load = spec.loader.exec_module

        def load_and_adapt(pyplot: Any) -> None:
            load(pyplot)
            pyplot.show = lambda *args, **options: self.take_figures()

        spec.loader.exec_module = load_and_adapt
        return spec

    def take_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        try:
            for number in pyplot.get_fignums():
                png = io.BytesIO()
                if len(self.figures) < MAX_FIGURES:
                    pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
                encoded = base64.b64encode(png.getvalue()).decode()
                if 0 < png.tell() <= MAX_FIGURE_BYTES and sum(map(len, [*self.figures, encoded])) <= MAX_ENCODED_BYTES:
                    self.figures.append(encoded)
                else:
                    limit = f"{MAX_FIGURES} figures of {MAX_FIGURE_BYTES >> 20} MiB each and {MAX_ENCODED_BYTES * 3 // 4 >> 20} MiB in all"
                    print(f"A figure was left out: a call returns at most {limit}.", file=sys.stderr)
        finally:
            pyplot.close("all")

    def evaluate(self, tree: Any, name: str, mode: str) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        value = eval(code, vars(self.main))
        if code.co_flags & inspect.CO_COROUTINE:
            self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
            task = self.loop.create_task(value)
            try:
                return self.loop.run_until_complete(task)
            finally:
                task.cancel()  # an interrupt may have stopped the loop and not the cell
        return value

    def execute(self, source: str) -> None:
        self.cells += 1
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(source), None, (source + "\n").splitlines(True), name)
        importlib.invalidate_caches()  # other tools may have written modules
        tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.evaluate(tree, name, "exec")
        if last is not None:
            sys.displayhook(self.evaluate(ast.Expression(last.value), name, "eval"))

    def run(self, source: str) -> Dict[str, object]:
        self.figures = []
        if getattr(vars(sys).get("stdin"), "closed", False):  # as exit() leaves it
            sys.stdin = open(os.devnull)
        exit_code = 0
        try:
            try:
                self.in_cell = True
                self.execute(source)
                self.take_figures()
            finally:
                self.in_cell = False
        except SystemExit as stop:
            if isinstance(stop.code, int):
                exit_code = stop.code & 0xFF
            elif stop.code is not None:
                exit_code = 1
                print(stop.code, file=sys.stderr)
        except BaseException as error:
            exit_code = 1
            print_traceback(error)
            if "matplotlib.pyplot" in sys.modules:
                sys.modules["matplotlib.pyplot"].close("all")
        return {"exit_code": exit_code, "figures": self.figures}


def print_traceback(error: BaseException) -> None:
    """Prints an error without this file's frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = print_traceback.__code__.co_filename
    while report.stack and report.stack[0].filename == ours:
        del report.stack[0]
    if isinstance(error, KeyboardInterrupt) and report.stack and report.stack[-1].filename == ours:
        del report.stack[-1]
    print("".join(report.format()), end="", file=sys.stderr)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass  # the cell closed or replaced it


def serve() -> None:
    requests, stdout, stderr = os.fdopen(os.dup(0), "rb"), os.dup(1), os.dup(2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    token, pid = requests.readline().strip(), os.getpid()
    kernel = Kernel()
    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.meta_path.insert(0, kernel)
    sys.path.insert(0, "")
    sys.modules["_jail_kernel"], sys.modules["__main__"] = sys.modules["__main__"], kernel.main
    signal.signal(signal.SIGINT, kernel.interrupt)
    for request in requests:
        reply = json.dumps(kernel.run(json.loads(request))).encode()
        flush()
        if os.getpid() != pid:
            os._exit(0)  # the cell forked, and this is the child
        for stream, data in ((stdout, reply), (stderr, b"")):
            os.set_blocking(stream, True)
            for start in range(0, len(data), PIECE_BYTES):
                os.write(stream, token + b"+" + data[start : start + PIECE_BYTES] + b"\n")
            os.write(stream, token + b".\n")


serve()
