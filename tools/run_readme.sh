#!/usr/bin/env bash
# Run the README's first commands and the tutorial as a new user would: a git install of HEAD into a
# new environment, without constraints.txt, and with empty model and tagger caches. Then install
# the wheel over it, and run the starter study again.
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
results=$directory/my-study/results
test -s "$results/demo/report.html"

python "$repository/tools/run_tutorial.py"

# This study shares the first one's store, so it restores the models instead of training them.
pip wheel --quiet --no-deps --wheel-dir "$directory/dist" "git+file://$repository"
pip install --quiet --force-reinstall --no-deps "$directory"/dist/conceptlab-*.whl
conceptlab init "$directory/wheel-study"
cd "$directory/wheel-study"
conceptlab run --cores 2 --config study=wheel "results_dir=$results"
test -s "$results/wheel/report.html"
