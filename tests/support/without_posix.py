"""Run `weft` as on a system without POSIX: `python without_posix.py ARGUMENT...`.

The arguments are those of the `weft` command, or `-c CODE`. Weft's files must also name the
encoding of each text file that they open, since the default is not UTF-8 everywhere.
"""

import errno
import importlib
import sys
import sysconfig
import warnings

MODULES = "fcntl grp posix pty pwd readline resource syslog termios tty"
NAMES = {
    "os": """O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK chown fchmod fchown fdatasync fork getegid
        geteuid getgid getloadavg getpgid getuid killpg lockf memfd_create mkfifo nice pipe2 pread
        pwrite register_at_fork sched_getaffinity sched_setaffinity setpgid setsid statvfs sysconf
        uname wait""",
    "signal": """SIGALRM SIGBUS SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 alarm pause
        pthread_kill pthread_sigmask setitimer""",
    "mmap": "MAP_ANONYMOUS MAP_PRIVATE MAP_SHARED PROT_EXEC PROT_READ PROT_WRITE",
    "select": "epoll poll",
    "time": "clock_gettime",
}
LOADED_FIRST = "asyncio ctypes multiprocessing numpy.random shutil subprocess tempfile uuid"
"""These choose their own implementation by the system, so they must see the real one."""


def refuse_linux_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(errno.ENOENT, "hidden", arguments[0])


def hide_posix():
    for name in LOADED_FIRST.split():
        importlib.import_module(name)
    sysconfig.get_config_vars()
    sys.modules.update(dict.fromkeys(MODULES.split()))
    for module, names in NAMES.items():
        for name in names.split():
            vars(importlib.import_module(module)).pop(name, None)
    sys.addaudithook(refuse_linux_files)
    sys.platform = "elsewhere"
    warnings.filterwarnings("error", category=EncodingWarning, module=r"weft\b")


def command(*arguments):
    return [sys.executable, "-X", "warn_default_encoding", __file__, *arguments]


if __name__ == "__main__":
    hide_posix()
    if sys.argv[1] == "-c":
        exec(sys.argv[2])
    else:
        from weft.cli import main

        sys.exit(main())
