"""`photoncat gui` in a fresh process."""

import subprocess
import sys

from PIL import Image

# pylablib, which a camera's driver imports, brings PyQt5 with it.
WITH_PYQT5 = """
import sys
import PyQt5.QtCore
from instrument_app.cli.main import main
status = main(sys.argv[1:])
import pyqtgraph
print(pyqtgraph.Qt.QT_LIB)
sys.exit(status)
"""


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_window_starts_beside_pyqt5_and_shows_frames(tmp_path):
    done = python(tmp_path, "-c", WITH_PYQT5, "gui", "--sim", "--screenshot", "new/window.png")
    assert (done.returncode, done.stdout.strip()) == (0, "PySide6"), done.stderr
    assert "Traceback" not in done.stderr
    with Image.open(tmp_path / "new/window.png") as picture:
        assert picture.size == (1366, 768)
        assert len(picture.getcolors(2**24)) > 1000


def test_the_frame_of_the_window_loads_nothing_heavy(tmp_path):
    script = "import sys, instrument_app.gui.app; print(*sys.modules)"
    loaded = python(tmp_path, "-c", script).stdout.split()
    assert "PySide6" in loaded
    assert not {"torch", "numba", "pyqtgraph", "matplotlib", "scipy"} & set(loaded)


def test_a_screenshot_without_a_bench_fails_with_a_sentence(tmp_path):
    done = python(tmp_path, "-m", "instrument_app", "gui", "--screenshot", "window.png")
    assert done.returncode == 2
    assert "Add --sim" in done.stderr
