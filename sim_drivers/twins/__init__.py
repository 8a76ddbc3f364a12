"""A twin of each device, all looking at one simulated bench."""

from sim_drivers.twins.camera import TwinCamera
from sim_drivers.twins.changer import TwinChanger
from sim_drivers.twins.clock import SwitchableClock, VirtualClock
from sim_drivers.twins.light import TwinFreeLight, TwinLight
from sim_drivers.twins.scenario import Scenario
from sim_drivers.twins.slm import TwinSlm
from sim_drivers.twins.truth import Drawing, Truth, draw_truth
from sim_drivers.twins.world import World

__all__ = [
    "Drawing",
    "Scenario",
    "SwitchableClock",
    "Truth",
    "TwinCamera",
    "TwinChanger",
    "TwinFreeLight",
    "TwinLight",
    "TwinSlm",
    "VirtualClock",
    "World",
    "draw_truth",
]
