"""Turns a value into a result, with each form that it has. event.go lists the forms."""

import base64
import contextlib
import io
import json
import math
import sys
from typing import Any, Callable, Dict, Iterator

import jail_channel

MAX_TEXT = 1 << 19  # characters, of which JSON may make 12 bytes each
MAX_ITEMS = 500_000  # in the json of a value, the data of a table or the points of a chart

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
BINARY = ("png", "jpeg", "pdf")

Result = Dict[str, Any]


def cut(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[: MAX_TEXT // 2]}\n[... {len(text) - MAX_TEXT} characters left out ...]\n{text[-MAX_TEXT // 2 :]}"


def refuse(value: object) -> str:
    raise TypeError(f"{type(value).__name__} has no JSON form")


def plain(whole: object, otherwise: Callable[[object], str] = refuse) -> Any:
    """Returns what strict JSON can hold, with null for NaN and the infinities."""
    budget = iter(range(MAX_ITEMS))

    def convert(value: Any) -> Any:
        if next(budget, None) is None:
            raise ValueError("too many items")
        if value is None or isinstance(value, (str, int)):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, dict):
            return {key if isinstance(key, str) else str(key): convert(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [convert(item) for item in value]
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if hasattr(type(value), "isoformat"):
            return value.isoformat()
        if hasattr(type(value), "tolist") and value.size <= MAX_ITEMS:
            return convert(value.tolist())
        return otherwise(value)

    return convert(whole)


def is_a(value: object, module: str, name: str) -> bool:
    """Is isinstance, without importing a library that the cell has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def add_form(result: Result, mime: str, data: Any) -> None:
    field = FIELDS.get(mime)
    if isinstance(data, tuple):  # the second item is metadata
        data = data[0]
    if isinstance(data, bytes):
        data = base64.b64encode(data).decode() if field is None or field in BINARY else data.decode()
    if data is None:
        return
    if field is None:
        result.setdefault("extra", {})[mime] = plain(data)
    elif field == "json":
        result[field] = plain(data)
    elif isinstance(data, str):
        result[field] = data


def png_of_image(image: Any) -> bytes:
    png = io.BytesIO()
    (image if image.mode in ("1", "L", "LA", "P", "I;16", "RGB", "RGBA") else image.convert("RGB")).save(png, "PNG")
    return png.getvalue()


def own_forms(value: Any) -> Iterator[Any]:
    """Yields the MIME types and data of a value's _repr_*_ methods, passing over any that fail."""
    for field, mime in zip(FIELDS.values(), FIELDS):
        with contextlib.suppress(Exception):
            yield mime, getattr(type(value), f"_repr_{field}_")(value)
    with contextlib.suppress(Exception):
        bundle = type(value)._repr_mimebundle_(value, include=None, exclude=None)
        yield from (bundle[0] if isinstance(bundle, tuple) else bundle).items()


def describe(value: Any) -> Result:
    result: Result = {"text": repr(value)}
    if isinstance(value, str):
        result = {"text": str(value), "repr": repr(value)}
    if is_a(value, "PIL.Image", "Image"):
        add_form(result, "image/png", png_of_image(value))
    elif is_a(value, "matplotlib.figure", "Figure"):
        png = io.BytesIO()
        value.savefig(png, format="png", bbox_inches="tight")
        add_form(result, "image/png", png.getvalue())
        value.jail_shown = True
        with contextlib.suppress(Exception):  # the picture is of use without it
            result["chart"] = plain(__import__("jail_charts").describe(value))
    else:
        for mime, data in own_forms(value):
            with contextlib.suppress(Exception):
                add_form(result, mime, data)
    with contextlib.suppress(Exception):  # it is too large, or holds what JSON cannot
        if isinstance(value, (dict, list)) and "json" not in result:
            result["json"] = plain(value)
        elif is_a(value, "pandas", "DataFrame") and value.size <= MAX_ITEMS:
            result["data"] = plain({name: column.tolist() for name, column in value.items()}, str)
    return result


def send(result: Result) -> None:
    """Drops the largest forms of a result that would be too large as a whole."""
    result.update({field: cut(result[field]) for field in ("text", "repr") if field in result})
    sizes = {field: len(json.dumps(data)) for field, data in result.items()}
    while sum(sizes.values()) > jail_channel.MAX_MESSAGE_BYTES - 1000:
        field = max(sizes, key=lambda name: sizes[name])
        print(f"The {field} of a result was left out: a result may hold {jail_channel.MAX_MESSAGE_BYTES >> 20} MiB.", file=sys.stderr)
        del sizes[field], result[field]
    jail_channel.send(jail_channel.STDOUT, {"result": result})


def show(value: object, main: bool = False) -> None:
    send({**describe(value), "is_main_result": main})


def publish(data: Dict[str, Any], *_: object, **__: object) -> None:
    """Shows data that is given by MIME type."""
    result: Result = {}
    for mime, form in data.items():
        add_form(result, mime, form)
    send(result)


def display(*values: Any, raw: bool = False, **_: object) -> None:
    """Shows each value as a result of the cell."""
    for value in values:
        if raw:
            publish(value)
        else:
            show(value)
