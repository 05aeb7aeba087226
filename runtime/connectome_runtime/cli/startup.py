"""Starting and ending a command that lives for about a second."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import the numerical libraries inside this, to skip work that gains nothing.

    The collector would search their long-lived objects again and again, and once more at exit.
    nibabel would import pydicom wherever it is installed, which takes a quarter of a second.
    """
    hides_pydicom = "pydicom" not in sys.modules
    if hides_pydicom:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
        if hides_pydicom:
            del sys.modules["pydicom"]
