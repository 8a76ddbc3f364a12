import json

from instrument_app import api
from instrument_app.bench.doctor import examine
from instrument_app.cli.main import FAILED, main


def test_a_sound_bench_shows_identities_and_a_test_frame_and_makes_no_light(rig):
    result = examine(rig.config, rig.clock)
    camera, laser, meter = (result["devices"][name] for name in ("camera", "laser", "power_meter"))
    assert result["ok"]
    assert not result["simulated"]
    assert (camera["serial"], laser["serial"]) == ("9001", "4711")
    assert "Andor SDK" in camera["versions"]
    assert 400 < camera["readings"]["test_frame_mean_counts"] < 600
    assert meter["readings"] == {"power_mw": 0.0}
    assert rig.laser.beam.history_mw == rig.reference.beam.history_mw == []
    assert rig.is_safe
    assert not rig.camera.cooler_on


def test_every_problem_is_reported_at_once_with_its_remedy(rig):
    rig.camera.stalled = True
    rig.laser.key_on = False
    rig.reference.unplug()
    result = examine(rig.configured(changer={"sped_mm_s": 1}), rig.clock)
    problems = {name: device["problem"] for name, device in result["devices"].items()}
    assert not result["ok"]
    assert "no frame" in problems["camera"]
    assert "key is off; turn it on" in problems["laser"]
    assert "cable" in problems["reference"]
    assert "sped_mm_s: unknown key" in problems["changer"]
    assert problems["slm"] is problems["power_meter"] is None


def test_the_command_fails_on_a_problem_and_still_prints_its_json(tmp_path, capsys):
    path = tmp_path / "bench.toml"
    path.write_text('camera.driver = "sim"\nslm.driver = "sim"\nlaser.driver = "cobolt"')
    assert main(["doctor", "--config", str(path), "--json"]) == FAILED
    printed = capsys.readouterr()
    assert not json.loads(printed.out)["ok"]
    assert "laser.resource: missing; laser.max_power_mw: missing" in printed.err
    assert main(["doctor", "--config", str(path), "--sim"]) == 0
    assert "Simulated EMCCD" in capsys.readouterr().out


def test_an_open_bench_can_be_examined_and_warmed_up(open_twins):
    bench = open_twins()
    bench.illuminate("spdc", 10.0)
    assert api.doctor(bench=bench)["devices"]["camera"]["readings"]["temperature_c"] == -80
    assert api.warm_up(bench=bench)["temperature_c"] >= 0
