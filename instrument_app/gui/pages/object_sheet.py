"""A preview of a task: a row of objects for each class."""

import numpy as np
from PySide6.QtCore import QSize
from PySide6.QtGui import QIcon, QImage, QPixmap
from PySide6.QtWidgets import QTableWidgetItem, QWidget

from instrument_app.gui.table import Table
from instrument_app.gui.widgets import Label, as_tip, card, column
from instrument_app.learning.tasks import Task, TaskObject

SHOWN_OF_A_CLASS = 10
PICTURE_PIXELS = 58
SHOWN_NOTES = 4


class ObjectSheet(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.summary, self.table = Label(role="muted", wrap=True), Table(PICTURE_PIXELS + 6)
        self.table.setIconSize(QSize(PICTURE_PIXELS, PICTURE_PIXELS))
        self.table.setSelectionMode(Table.SelectionMode.NoSelection)
        self.setLayout(column(card("", self.summary, self.table)))

    def show_task(self, task: Task) -> None:
        sizes = (f"{len(task.split(name))} {name}" for name in ("train", "validation", "test"))
        notes = [*task.notes, *(f"Passed over {what}" for what in task.passed_over)]
        if len(notes) > SHOWN_NOTES + 1:
            notes[SHOWN_NOTES:] = [f"The report will list {len(notes) - SHOWN_NOTES} more notes."]
        head = (
            f"{len(task.classes)} classes. Objects: {', '.join(sizes)}. White lets light through."
        )
        self.summary.setText("\n".join([head, *notes]))
        members: list[list[TaskObject]] = [[] for _ in task.classes]
        for member in task.objects:
            members[member.label].append(member)
        self.table.clear()
        self.table.fill(
            ("Class", "Objects", *[""] * SHOWN_OF_A_CLASS),
            [(name, len(objects)) for name, objects in zip(task.classes, members, strict=True)],
        )
        for place in range(SHOWN_OF_A_CLASS):
            self.table.setColumnWidth(2 + place, PICTURE_PIXELS + 8)
        for row, objects in enumerate(members):
            for place, member in enumerate(objects[:SHOWN_OF_A_CLASS]):
                item = QTableWidgetItem(member.slot if member.image is None else "")
                item.setToolTip(as_tip(f"{member.slot} ({member.split})"))
                if member.image is not None:
                    grey = np.ascontiguousarray(255 * member.image, np.uint8)
                    rows, columns = grey.shape
                    image = QImage(
                        grey.data, columns, rows, columns, QImage.Format.Format_Grayscale8
                    )
                    item.setIcon(QIcon(QPixmap.fromImage(image.copy())))
                self.table.setItem(row, 2 + place, item)
