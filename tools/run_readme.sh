#!/usr/bin/env bash
# Run the README's first commands as a new user would: a git install of HEAD into a new
# environment, without constraints.txt, and with empty model and tagger caches.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

"python$(cat "$repository/.python-version")" -m venv "$directory/venv"
source "$directory/venv/bin/activate"
unset PYTHONPATH HF_HUB_CACHE
export HF_HOME=$directory/models CONCEPTLAB_CACHE=$directory/cache
commands=$(sed -n '/^    pip install \./,/^$/p' "$repository/README.md")
mkdir "$directory/clone"
cd "$directory/clone"
bash -exc "${commands/pip install ./pip install --quiet \"git+file://$repository\"}"
test -s "$directory"/my-study/results/demo/report.html
