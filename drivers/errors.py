"""What can go wrong with a device. Every message names the device, the cause and the remedy."""


class DeviceError(Exception):
    """A device failed, or is in a state that does not allow the request."""


class DeviceTimeout(DeviceError):
    """A device did not answer or finish before its deadline."""


class RequestRefused(DeviceError):
    """The request is unsafe or out of range, and the device was left as it was."""
