"""Makes matplotlib, Pillow and IPython.display show things as results, once a cell imports them."""

import functools
import importlib.machinery
import os
import sys
from typing import Any, Callable, Dict, Optional

import jail_display

MAX_SAVED_IMAGES = 8  # shown by one cell, which may be converting thousands

saved_images_left = 0


def begin_cell(hide_saved: bool) -> None:
    global saved_images_left
    saved_images_left = 0 if hide_saved else MAX_SAVED_IMAGES


def show_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    try:
        for figure in map(pyplot.figure, pyplot.get_fignums()) if pyplot else ():
            if not getattr(figure, "jail_shown", False):
                jail_display.show(figure)
    finally:
        close_figures()


def close_figures() -> None:
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


def show_self(value: object, *_: object, **__: object) -> None:
    jail_display.show(value)


def adapt_pyplot(module: Any) -> None:
    module.show = show_figures
    module.Figure.show = show_self


def adapt_axes(module: Any) -> None:
    draw_boxes = module.Axes.bxp

    # A box plot is drawn as plain lines, so its numbers are noted on the way.
    @functools.wraps(draw_boxes)
    def bxp(axes: Any, bxpstats: Any, *args: Any, **options: Any) -> Any:
        artists = draw_boxes(axes, bxpstats, *args, **options)
        for median, stats in zip(artists["medians"], bxpstats):
            median.jail_box = stats
        return artists

    module.Axes.bxp = bxp


def adapt_pillow(module: Any) -> None:
    save_image = module.Image.save

    @functools.wraps(save_image)
    def save(image: Any, fp: Any, *args: Any, **options: Any) -> None:
        global saved_images_left
        save_image(image, fp, *args, **options)
        # A library saves images for ends of its own, as savefig does.
        by_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
        if by_cell and isinstance(fp, (str, os.PathLike)) and saved_images_left > 0:
            saved_images_left -= 1
            jail_display.show(image)

    module.Image.save, module.Image.show = save, show_self


def adapt_ipython(module: Any) -> None:
    module.display, module.publish_display_data = jail_display.display, jail_display.publish
    module.clear_output = lambda wait=False: None  # results that were sent cannot be taken back


ADAPTERS: Dict[str, Callable[[Any], None]] = {
    "matplotlib.pyplot": adapt_pyplot,
    "matplotlib.axes": adapt_axes,
    "PIL.Image": adapt_pillow,
    "IPython.core.display_functions": adapt_ipython,
    "IPython.core.display": adapt_ipython,  # where they are before IPython 8
}


class Finder:
    def find_spec(self, name: str, path: Any, target: object = None) -> Optional[importlib.machinery.ModuleSpec]:
        spec: Any = name in ADAPTERS and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        load = spec.loader.exec_module

        def load_and_adapt(module: Any) -> None:
            load(module)
            ADAPTERS[name](module)

        spec.loader.exec_module = load_and_adapt
        return spec  # type: ignore[no-any-return]


def install() -> None:
    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.meta_path.insert(0, Finder())
