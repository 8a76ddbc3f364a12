"""Watching a bench from outside."""

from dataclasses import replace

import numpy as np


def is_safe(bench):
    camera, lights = bench.devices.camera, bench.devices.lights.values()
    is_dark = not any(light.status().emitting for light in lights)
    return is_dark and camera.em_gain() == 0 and not camera.shutter_open()


def gains_exposed(bench):
    """A list that gets the gain of each new stretch of frames with the shutter open."""
    gains, camera = [], bench.devices.camera

    def note(batch):
        if camera.shutter_open() and gains[-1:] != [camera.em_gain()]:
            gains.append(camera.em_gain())

    bench.on_frames = note
    return gains


def record_calls(bench, **methods_by_device):
    """A list that gets `("device.method", *arguments)` for each call."""
    calls = []

    def spy(name, method):
        def recorded(*arguments):
            calls.append((name, *arguments))
            return method(*arguments)

        return recorded

    for name, methods in methods_by_device.items():
        device = bench.devices.by_name[name]
        for method in methods.split():
            setattr(device, method, spy(f"{name}.{method}", getattr(device, method)))
    return calls


def switch_room_light_on(bench, electrons_per_s=20_000):
    sensor = bench.simulation.sensor
    sensor._stray_per_s = np.full(sensor.shape, float(electrons_per_s))
    sensor._pixel_tables.cache_clear()


def break_light(light, **status):
    """The twin goes dark, and reports this."""
    light.turn_off()
    broken = replace(light.status(), **status)
    light.status = lambda: broken
