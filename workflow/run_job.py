"""Starts a job or a worker: `run_job.py PACKAGE_DIRECTORY ARGUMENTS...`."""

import importlib.util
import sys
from pathlib import Path


def main() -> int:
    # Import the workflow's own conceptlab, without exposing the packages installed beside it.
    spec = importlib.util.spec_from_file_location("conceptlab", Path(sys.argv[1], "__init__.py"))
    assert spec and spec.loader
    sys.modules["conceptlab"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["conceptlab"])
    from conceptlab.execution import launcher

    return launcher.main([sys.executable, *sys.argv[:2]], sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
