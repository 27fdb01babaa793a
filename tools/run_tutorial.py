"""Run the `sh` blocks of docs/tutorial.md in one shell, with the `conceptlab` on PATH.

With `--write`, each `text` block that directly follows one is replaced by its output.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
STEP = re.compile(r"```sh\n(?P<commands>.*?)```\n(?P<output>\n```text\n.*?```\n)?", re.DOTALL)


def run_steps(page: str, directory: Path) -> list[str]:
    """Return the output of each step, with `~` in place of `directory`. Exit if one fails."""
    steps = [step["commands"] for step in STEP.finditer(page)]
    logs = [directory / f"step-{index}.log" for index in range(len(steps))]
    script = "".join(
        f"{{\n{commands}}} >{shlex.quote(str(log))} 2>&1\n"
        for commands, log in zip(steps, logs, strict=True)
    )
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    status = subprocess.call(command, cwd=directory, stdin=subprocess.DEVNULL)
    outputs = [log.read_text().replace(str(directory), "~") for log in logs if log.exists()]
    for commands, output in zip(steps, outputs, strict=False):
        print(f"$ {commands}{output}")
    if status:
        sys.exit(f"Step {len(outputs)} of the tutorial failed with exit status {status}.")
    return outputs


def insert_outputs(page: str, outputs: list[str]) -> str:
    remaining = iter(outputs)

    def render_step(step: re.Match[str]) -> str:
        output = next(remaining).strip("\n")
        shown = f"\n```text\n{output}\n```\n" if step["output"] else ""
        return f"```sh\n{step['commands']}```\n{shown}"

    return STEP.sub(render_step, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update the page's outputs")
    arguments, page = parser.parse_args(), PAGE.read_text()
    with tempfile.TemporaryDirectory() as directory:
        outputs = run_steps(page, Path(directory).resolve())
    if arguments.write:
        PAGE.write_text(insert_outputs(page, outputs))


if __name__ == "__main__":
    main()
