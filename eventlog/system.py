"""What Windows does differently from the other systems, and what macOS needs to put a file on the disk."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"

if sys.platform == "win32":
    import msvcrt

    import ntsecuritycon
    import pywintypes
    import win32api
    import win32con
    import win32file
    import win32security
    import winerror

    def lock(file: FileIO, *, shared: bool = False, wait: bool = False) -> bool:
        flags = win32con.LOCKFILE_EXCLUSIVE_LOCK * (not shared) | win32con.LOCKFILE_FAIL_IMMEDIATELY * (not wait)
        try:
            win32file.LockFileEx(msvcrt.get_osfhandle(file.fileno()), flags, 1, 0, pywintypes.OVERLAPPED())
        except pywintypes.error as error:
            if error.winerror != winerror.ERROR_LOCK_VIOLATION:
                raise OSError(None, error.strerror, file.name, error.winerror) from None
            return False
        return True

    def unlock(file: FileIO) -> None:
        with suppress(pywintypes.error):  # As with flock, it need not be locked.
            win32file.UnlockFileEx(msvcrt.get_osfhandle(file.fileno()), 1, 0, pywintypes.OVERLAPPED())

    def make_private(path: Path) -> None:
        """Modes do nothing here, so the list of who has access gets one entry, which a folder passes on."""
        token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
        user, access = win32security.GetTokenInformation(token, win32security.TokenUser)[0], win32security.ACL()
        passed_on = (win32security.OBJECT_INHERIT_ACE | win32security.CONTAINER_INHERIT_ACE) * path.is_dir()
        access.AddAccessAllowedAceEx(win32security.ACL_REVISION, passed_on, ntsecuritycon.FILE_ALL_ACCESS, user)
        what = win32security.DACL_SECURITY_INFORMATION | win32security.PROTECTED_DACL_SECURITY_INFORMATION
        with suppress(pywintypes.error):  # A drive formatted as FAT has no such lists, just as it has no modes.
            win32security.SetNamedSecurityInfo(str(path), win32security.SE_FILE_OBJECT, what, None, None, access, None)

    def on_fork(**_: Callable[[], None]) -> None:
        """No process forks here."""

    def sync_file(descriptor: int) -> None:
        os.fsync(descriptor)

    def sync(path: Path) -> None:
        """Only a file that is open for writing can be flushed, and a folder not at all."""
        if path.is_file() and os.access(path, os.W_OK):
            with path.open("r+b") as file:
                os.fsync(file.fileno())

else:
    import fcntl

    def lock(file: FileIO, *, shared: bool = False, wait: bool = False) -> bool:
        """False if someone else has it. Closing the file, or the end of the process, lets go of it."""
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait))
        except BlockingIOError:
            return False
        return True

    def unlock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)

    def make_private(path: Path) -> None:
        """It was given its mode when it was made, and SQLite gives the log's mode to the files beside it."""

    on_fork = os.register_at_fork

    def sync_file(descriptor: int) -> None:
        """On macOS a plain fsync stops at the drive's cache. Some network drives refuse the full one."""
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            with suppress(OSError):
                fcntl.fcntl(descriptor, full_sync)
                return
        os.fsync(descriptor)

    def sync(path: Path) -> None:
        """Put a file, or a folder's list of files, on the disk."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def private_file(path: Path) -> FileIO:
    """Open a file for appending. If it is new, only its owner can read it."""
    file = FileIO(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600))
    make_private(path)
    return file


def sqlite_uri(path: Path, options: str) -> str:
    """SQLite takes no host in a URI, and no long-path prefix, so a network path goes in the path part."""
    plain = str(path).replace("\\\\?\\UNC", "\\").removeprefix("\\\\?\\") if IS_WINDOWS else path
    uri = Path(plain).as_uri()
    return f"{uri if uri.startswith('file:///') else uri.replace('file://', 'file:////', 1)}?{options}"
