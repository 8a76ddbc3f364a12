"""Dialogs. None is modal or native, since either would swallow the emergency stop."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QWidget

from instrument_app.gui.widgets import STRETCH, Button, Label, column, row

PathKind = Literal["file", "folder", "new file"]


class Question(QDialog):
    def __init__(self, parent: QWidget, title: str, text: str, yes: str, no: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.text = Label(text, "large", wrap=True)
        self.text.setMinimumWidth(460)
        self.yes, self.no = Button(yes, self.accept, "", "primary"), Button(no, self.reject, "")
        self.yes.setDefault(True)
        self.setLayout(column(self.text, row(STRETCH, self.no, self.yes), margin=22, gap=22))
        self.show()
        self.yes.setFocus()


def choose_path(
    parent: QWidget, title: str, kind: PathKind, chosen: Callable[[Path], object], filters: str = ""
) -> QFileDialog:
    dialog = QFileDialog(parent, title, "", filters)
    dialog.setOption(QFileDialog.Option.DontUseNativeDialog)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if kind == "new file":
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    else:
        modes = QFileDialog.FileMode
        dialog.setFileMode(modes.Directory if kind == "folder" else modes.ExistingFile)
    dialog.fileSelected.connect(lambda name: chosen(Path(name)))
    dialog.show()
    return dialog
