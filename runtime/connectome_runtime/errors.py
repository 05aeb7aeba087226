"""The errors that users see."""


class ConnectomeError(Exception):
    """A failure whose message is one line: the file, what is wrong, and the remedy."""


class InputError(ConnectomeError):
    """An input that is unreadable, ambiguous or past a limit."""


class DeviceError(ConnectomeError):
    """A device or back end that is absent or gives wrong answers."""
