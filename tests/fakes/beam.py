"""The light that the fakes in one beam make together."""

import threading


class Beam:
    """A laser, a wave plate and a shutter in series; `twin` is a LightSource that follows them."""

    def __init__(self, twin=None, source_mw=0.0):
        self.source_mw, self.transmission, self.shutter_open = source_mw, 1.0, True
        self.history_mw = []
        self._twin = twin
        self._changed = threading.Condition()
        if twin:
            twin.turn_on(0.0)
            twin.unblock()

    @property
    def power_mw(self):
        return self.source_mw * self.transmission * self.shutter_open

    def update(self, **changes):
        with self._changed:
            before_mw = self.power_mw
            vars(self).update(changes)
            if self.power_mw != before_mw:
                self.history_mw.append(self.power_mw)
                if self._twin:
                    self._twin.set_power(min(self.power_mw, self._twin.max_power_mw))
                self._changed.notify_all()

    def goes_dark(self):
        with self._changed:
            return self._changed.wait_for(lambda: self.power_mw == 0, timeout=20)
