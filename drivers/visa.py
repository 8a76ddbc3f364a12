"""Opening a VISA resource."""

import re
from typing import Any

from pydantic import Field, field_validator

from drivers.options import Options
from drivers.vendor import failures_named, import_vendor

CHECK_CONNECTION = (
    "Check its power, its cable and `resource`, and close other programs that use it."
)


class VisaOptions(Options):
    resource: str = Field(min_length=1)
    """The VISA resource, such as "ASRL3::INSTR", or a port such as "COM3"."""
    visa_library: str = ""
    """"@py" for pyvisa-py; by default the installed VISA, or pyvisa-py when there is none."""
    reply_timeout_s: float = Field(1.0, gt=0, le=60)
    """How long one reply may take."""

    @field_validator("resource")
    @classmethod
    def _port_as_resource(cls, resource: str) -> str:
        return re.sub(r"(?i)^COM(\d+)$", r"ASRL\1::INSTR", resource.strip())


def open_resource(label: str, options: VisaOptions, baud_rate: int | None = None) -> Any:
    """Close the resource, never its manager: every instrument shares that."""
    with failures_named(f"Cannot open the {label}", CHECK_CONNECTION):
        pyvisa = import_vendor("pyvisa")
        timeout_ms = round(options.reply_timeout_s * 1000)
        resource = pyvisa.ResourceManager(options.visa_library).open_resource(
            options.resource, open_timeout=timeout_ms, timeout=timeout_ms
        )
        if baud_rate and isinstance(resource, pyvisa.resources.SerialInstrument):
            resource.baud_rate = baud_rate
        return resource


def is_timeout(error: Exception) -> bool:
    from pyvisa.constants import StatusCode

    return getattr(error, "error_code", None) == StatusCode.error_timeout
