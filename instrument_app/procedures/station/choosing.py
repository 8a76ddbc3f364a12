"""From the Bench options and a configuration in the editor to the bench that is connected."""

from instrument_app.bench.config import BenchConfig
from instrument_app.bench.config_file import ConfigFile
from instrument_app.procedures.parameters import DEFAULT_CONFIG, BenchChoice


def first_file(choice: BenchChoice) -> ConfigFile:
    """The one that the options name, or else one of twins alone."""
    if choice.config or (DEFAULT_CONFIG.exists() and not choice.sim):
        return ConfigFile.open(choice.config or DEFAULT_CONFIG)
    return ConfigFile.of_twins(DEFAULT_CONFIG)


def chosen_config(file: ConfigFile, choice: BenchChoice, seed: int) -> BenchConfig:
    config = file.config()
    if "seed" not in config.sim.model_fields_set:
        config = config.model_copy(update={"sim": config.sim.model_copy(update={"seed": seed})})
    if not (choice.sim or config.all_simulated):
        choice = BenchChoice()  # the other options only ever described the simulated bench
    return choice.model_copy(update={"config": None}).resolve(stored=config)
