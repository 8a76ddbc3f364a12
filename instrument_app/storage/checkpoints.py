"""Training checkpoints: tensors in a safetensors file, with a JSON record in its header."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from instrument_app.errors import InputError
from instrument_app.storage.files import from_json, to_json, write_bytes

Part = nn.Module | torch.optim.Optimizer


@dataclass(frozen=True)
class Checkpoint:
    record: dict[str, Any]
    tensors: dict[str, Tensor]

    def part(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def restore(self, parts: Mapping[str, Part]) -> None:
        for name, part in parts.items():
            own = self.part(name)
            if isinstance(part, nn.Module):
                part.load_state_dict(own)
                continue
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in own.items():
                index, quantity = key.split(".")
                state.setdefault(int(index), {})[quantity] = tensor
            part.load_state_dict(part.state_dict() | {"state": state})


def save_checkpoint(
    path: Path, record: Mapping[str, Any], parts: Mapping[str, Part | Tensor]
) -> None:
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        if isinstance(part, Tensor):
            tensors[name] = part
        elif isinstance(part, nn.Module):
            tensors |= part.state_dict(prefix=f"{name}.")
        else:
            for index, state in part.state_dict()["state"].items():
                tensors |= {
                    f"{name}.{index}.{quantity}": value for quantity, value in state.items()
                }
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, save(plain, {"record": to_json(record)}))


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return Checkpoint(from_json(file.metadata()["record"], path), tensors)
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"The checkpoint {path} is missing or damaged: {error}") from error
