"""Runs the workflow's processes as forks of a server that has already imported their libraries.

A worker's imports take longer than all jobs of a tiny study. So a new process passes its command
line, environment, working directory and standard streams to a server, and then acts as a proxy for
the server's child: it forwards signals, returns the exit status, and its death kills the child.

A server holds third-party libraries only, so each child imports its own checkout's conceptlab.
Forks of one server share their hash seed: compare results across groups, which have their own
servers. The first process that needs a server starts it, and it exits with the test session.
"""

# Every proxy pays for these imports, so the other modules are imported where they are used.
import marshal
import os
import socket
import sys
import zlib

DIRECTORY_VARIABLE = "CONCEPTLAB_TEST_SERVER_DIRECTORY"
SESSION_VARIABLE = "CONCEPTLAB_TEST_SESSION_PID"
GROUP_VARIABLE = "CONCEPTLAB_TEST_SERVER_GROUP"
ROLES_VARIABLE = "CONCEPTLAB_TEST_FORKED_ROLES"
PRELOADED_MODULES = {
    "client": ["filelock", "importlib.metadata", "pydantic.main", "pydantic.fields", "yaml"],
    "controller": [
        *("snakemake.cli", "snakemake.api", "pydantic.main", "pydantic.fields", "typer"),
        *("smart_open", "snakemake.report.html_reporter", "snakemake_executor_plugin_slurm"),
        *("filelock", "pandas", "pyarrow.parquet", "scipy.stats", "matplotlib.figure"),
    ],
    "worker": [
        *("pandas", "pyarrow.parquet", "scipy.stats", "sklearn.linear_model", "ftfy"),
        *("matplotlib.figure", "matplotlib.backends.backend_pdf", "jinja2", "tensorboardX"),
        *("torch.distributed.checkpoint.state_dict", "torch.distributed.fsdp", "bitsandbytes"),
        *("transformers.models.llama.modeling_llama", "transformers.models.auto.modeling_auto"),
        *("transformers.models.auto.tokenization_auto", "peft"),
        *("spacy.lang.en", "nltk", "lemminflect", "inflect", "wordfreq", "py3langid.langid"),
    ],
}
# Libraries read these when they are imported, so a server serves one combination of their values.
IMPORT_TIME_PREFIXES = (
    *("CUDA_", "HF_HOME", "HF_HUB_", "HF_DEACTIVATE_", "HOME", "MALLOC_", "MPL", "PYTHONHASHSEED"),
    *("PYTHONUNBUFFERED", "TMPDIR", "TORCH", "TRANSFORMERS_", "TRITON_", "XDG_"),
    *("MKL_", "NUMEXPR_", "OMP_", "OPENBLAS_", "RAYON_"),
)
STANDARD_STREAMS = [0, 1, 2]
MAX_MESSAGE_BYTES = 2**20


def get_role(arguments):
    """Return the key of `PRELOADED_MODULES` for the interpreter's `arguments`, or None."""
    match arguments:
        case ["-m", "snakemake", *_]:
            return "controller"
        case ["-c", code, *_] if "conceptlab.cli" in code:
            return "controller"
        case [script, _, flag, *_] if script.endswith("/run_job.py"):
            return "worker" if flag in ("--serve", "--rank") else "client"
    return None


def delegate_process():
    """If this process has one of the forked roles, run it in a server's child, and exit."""
    role = get_role(sys.orig_argv[1:])
    if role not in os.environ.get(ROLES_VARIABLE, "").split():
        return
    import signal

    request = (sys.orig_argv, sys.path, dict(os.environ), os.getcwd())  # noqa: PTH109
    try:
        connection = connect_to_server(role)
        socket.send_fds(connection, [marshal.dumps(request)], STANDARD_STREAMS)
        pid = int(connection.recv(32))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.kill(pid, received))
        exit_code = int(connection.recv(32))
    except (OSError, ValueError) as error:  # `site` would only print it, and go on
        directory = os.environ[DIRECTORY_VARIABLE]
        sys.exit(f"The {role} fork server failed with {error!r}. See the logs in {directory}.")
    if exit_code < 0:
        if exit_code != -signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    os._exit(exit_code)


def connect_to_server(role):
    import fcntl

    variables = sorted(v for v in os.environ.items() if v[0].startswith(IMPORT_TIME_PREFIXES))
    digest = zlib.crc32(repr([sys.executable, variables, os.environ[GROUP_VARIABLE]]).encode())
    path = f"{os.environ[DIRECTORY_VARIABLE]}/{role}-{digest:x}"
    with open(f"{path}.lock", "w") as lock:  # noqa: PTH123
        fcntl.flock(lock, fcntl.LOCK_EX)
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        if connection.connect_ex(path):
            start_server(role, path)
            connection.connect(path)
    return connection


def start_server(role, path):
    import subprocess
    from pathlib import Path

    Path(path).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with listener, Path(f"{path}.log").open("a") as log:
        listener.bind(path)
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-P", __file__, role],
            cwd=Path(path).parent,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            stdin=listener,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def preload_modules(role):
    import gc
    import importlib.util

    gc.disable()
    for name in PRELOADED_MODULES[role]:
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
    if role == "worker":  # these load their tables on first use
        sys.modules["wordfreq"].zipf_frequency("word", "en")
        sys.modules["lemminflect"].getAllLemmas("words")
        sys.modules["lemminflect"].getAllInflections("word")
    assert "conceptlab" not in sys.modules
    gc.freeze()  # else a child's collections would copy every page
    gc.enable()


def serve_requests(listener):
    """Fork for each request, until the test session ends. Only a child returns, its request."""
    import select
    import signal
    from contextlib import suppress
    from pathlib import Path

    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    proxies = {}  # the connection of each child's proxy, by the child's pid
    while True:
        ready = select.select([wakeup_reader, listener, *proxies.values()], [], [], 1)[0]
        is_session_over = not Path("/proc", os.environ[SESSION_VARIABLE]).exists()
        for pid, connection in proxies.items():
            if connection in ready or is_session_over:  # a proxy sends nothing after its request
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    os.killpg(pid, signal.SIGKILL)
        if is_session_over:
            os._exit(0)
        if wakeup_reader in ready:
            wakeup_reader.recv(4096)
        while proxies and (exited := os.waitpid(-1, os.WNOHANG))[0]:
            with proxies.pop(exited[0]) as connection, suppress(OSError):
                connection.send(b"%d" % os.waitstatus_to_exitcode(exited[1]))
        if listener in ready:
            connection = listener.accept()[0]
            message, streams, *_ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 3)
            if not message:  # the proxy was killed
                connection.close()
                continue
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (wakeup_reader, wakeup_writer, listener, connection, *proxies.values()):
                    each.close()
                return streams, *marshal.loads(message)
            proxies[pid] = connection
            for descriptor in streams:
                os.close(descriptor)
            with suppress(OSError):
                connection.send(b"%d" % pid)


def run_request(streams, command, search_path, environment, working_directory):
    """Run `command` as a new interpreter would."""
    import runpy
    from pathlib import Path

    os.setsid()
    for descriptor, target in zip(streams, STANDARD_STREAMS, strict=True):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    for name in sys.modules.keys() & {"numpy.random", "torch"}:  # `random` reseeds itself
        sys.modules[name].seed()
    sys.orig_argv = command
    match command[1:]:
        case ["-m", module, *arguments]:
            sys.path[:], sys.argv[:] = [working_directory, *search_path], ["-m", *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            sys.path[:], sys.argv[:] = ["", *search_path], ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case [script, *_]:
            sys.path[:], sys.argv[:] = [str(Path(script).parent), *search_path], command[1:]
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    preload_modules(sys.argv[1])
    run_request(*serve_requests(socket.socket(fileno=os.dup(0))))
