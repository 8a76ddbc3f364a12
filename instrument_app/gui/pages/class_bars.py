"""A bar for each class's probability."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from instrument_app.gui import theme

MOST_BARS = 12
TALLEST_ROW_PIXELS = 52


class ClassBars(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.bars: list[tuple[str, float]] = []
        self._winning: float | None = None
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def show_belief(
        self, classes: Sequence[str], probabilities: Sequence[float], has_winner: bool = False
    ) -> None:
        """The classes keep their order, unless there are too many to show."""
        bars = list(zip(classes, probabilities, strict=True))
        likeliest = sorted(bars, key=lambda bar: -bar[1])[:MOST_BARS]
        self.bars = bars if len(bars) <= MOST_BARS else likeliest
        self._winning = max(probabilities) if has_winner else None
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.bars:
            return
        height = min(self.height() / len(self.bars), TALLEST_ROW_PIXELS)
        align, font = Qt.AlignmentFlag, self.font()
        font.setPixelSize(int(min(max(0.5 * height, theme.FONT_PIXELS), 17)))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(font)
            painter.setPen(QColor(theme.TEXT))
            widest = max(painter.fontMetrics().horizontalAdvance(name) for name, _ in self.bars)
            name_width = min(max(widest + 12, 0.27 * self.width()), 0.5 * self.width())
            bar_width = 0.82 * self.width() - name_width
            for place, (name, probability) in enumerate(self.bars):
                line = QRectF(0, place * height, self.width(), height)
                shown = painter.fontMetrics().elidedText(
                    name, Qt.TextElideMode.ElideRight, int(name_width) - 8
                )
                painter.drawText(line, align.AlignVCenter | align.AlignLeft, shown)
                painter.drawText(line, align.AlignVCenter | align.AlignRight, f"{probability:.1%}")
                track = QRectF(name_width, line.top() + 0.2 * height, bar_width, 0.6 * height)
                painter.fillRect(track, QColor(theme.FIELD))
                track.setWidth(probability * bar_width)
                colour = theme.GOOD if probability == self._winning else theme.ACCENT
                painter.fillRect(track, QColor(colour))
