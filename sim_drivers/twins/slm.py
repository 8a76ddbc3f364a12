"""The SLM's twin."""

from drivers.slm import GreyLevels, Panel
from sim_drivers.twins.pump_beam import LEVELS, PITCH_UM
from sim_drivers.twins.world import World

DATA_SHEET_SETTLE_S = 0.1


class TwinSlm:
    def __init__(self, world: World) -> None:
        self._world = world
        self.identity = world.identity("SLM")
        self.panel = Panel(world.truth.slm_shape, PITCH_UM, LEVELS, LEVELS, DATA_SHEET_SETTLE_S)

    def show(self, levels: GreyLevels) -> None:
        self.panel.check(levels)
        self._world.show(levels)

    def shown(self) -> GreyLevels:
        return self._world.levels.copy()

    def close(self) -> None:
        """The panel keeps its last pattern, as real ones do."""
