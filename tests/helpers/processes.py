"""The environment of the processes that tests start, and waiting for them with a timeout."""

import compileall
import os
import py_compile
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from helpers.startup import fork_server

CONCEPTLAB_COMMAND = [sys.executable, "-c", "from conceptlab.cli import main; main()"]
RUN_TIMEOUT_SECONDS = 1200
ALL_ROLES = tuple(fork_server.PRELOADED_MODULES)


@contextmanager
def enable_fork_servers():
    """Let this process's descendants share fork servers, which exit with it."""
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv(fork_server.DIRECTORY_VARIABLE, directory)
        patch.setenv(fork_server.SESSION_VARIABLE, str(os.getpid()))
        yield


def compile_sources(*directories):
    """Write bytecode that is validated by content, so that it holds in copies and after edits."""
    mode = py_compile.PycInvalidationMode.CHECKED_HASH
    for directory in directories:
        compileall.compile_dir(directory, quiet=2, invalidation_mode=mode)


def build_environment(source_directory, server_group="original", roles=ALL_ROLES):
    """Return an environment that imports conceptlab from `source_directory`.

    Processes with one of `roles` are forked from the servers of `server_group`, unless it is None.
    """
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    if server_group is not None and fork_server.DIRECTORY_VARIABLE in environment:
        environment["PYTHONPATH"] += f"{os.pathsep}{Path(fork_server.__file__).parent}"
        environment[fork_server.GROUP_VARIABLE] = server_group
        environment[fork_server.ROLES_VARIABLE] = " ".join(roles)
    return environment


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def wait_for_output(process, timeout=RUN_TIMEOUT_SECONDS):
    """Return the output of `process`, which leads its process group. Kill it after `timeout`."""
    try:
        return process.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired as error:
        output = (error.output or b"").decode(errors="replace")
        pytest.fail(f"{process.args} did not exit within timeout={timeout}s:\n{output[-6000:]}")
    finally:
        if process.poll() is None:
            kill_process_group(process)
            process.wait()
