"""Python imports this at start-up in each process that has this directory on its PYTHONPATH."""

import fork_server

fork_server.delegate_process()
