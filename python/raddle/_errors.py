"""The exceptions."""


class Error(Exception):
    """The base of Raddle's exceptions."""


class CompileError(Error):
    """The program was refused. The text is what the command would have printed."""


class ArgumentError(Error, ValueError):
    """The arguments of a call do not fit the program's signature, or each other."""


class ArtifactError(Error):
    """The file is unreadable, damaged, of a later format, or not for this GPU."""


class CheckError(Error):
    """An assertion, shape check or bounds check failed: `FILE:LINE:COLUMN: text`."""


class DeviceError(Error):
    """There is no such device, or its driver failed."""


class OutOfMemoryError(Error, MemoryError):
    """The device is full."""


#: By RaddleErrorCode.
_KINDS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: DeviceError,
    3: ArtifactError,
    4: OutOfMemoryError,
    5: CheckError,
    6: DeviceError,
}


def from_runtime(code: int, message: bytes) -> Error:
    return _KINDS.get(code, Error)(message.decode(errors="replace"))
