"""What each kind of device must do, as pytest classes.

Subclass one under a name that starts with `Test`, and give it a `device` fixture. The
camera's also needs a `clock` fixture: the Clock that the device runs on.
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{suite}"
        for suite in ("camera", "changer", "device", "light", "power_meter", "slm")
    )
)
