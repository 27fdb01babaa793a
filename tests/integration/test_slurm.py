"""The SLURM profile on a real SLURM: `make test-slurm`.

CONCEPTLAB_TEST_FULL_GRID=1 runs all 189 models in place of a small grid.
"""

import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from helpers.sharding import assert_same_results, create_pair
from helpers.studies import ONE_MODEL, SMALL_GRID, Checkout, wait_until

pytestmark = pytest.mark.slurm
INSIDE = ["nsenter", f"--net={os.environ.get('CONCEPTLAB_TEST_NETNS')}"]
PROFILE = [
    *("--slurm-init-seconds-before-status-checks", "3", "--seconds-between-status-checks", "1"),
    *("--latency-wait", "5", "--profile", "slurm"),
]
LONG = {"post_training": {"epochs": 100, "validate_every": 30}, "fine_tuning": {"steps": 100}}
ADAPTER = "adapters/news/loss_context/seed0"
TUNED = "fine_tuned/snli/news/loss_context/seed0"
SUBMISSIONS = {}


def run_slurm_command(*command):
    return subprocess.run([*INSIDE, *command], check=True, capture_output=True, text=True).stdout


def list_running_jobs():
    return run_slurm_command("squeue", "--noheader", "--format", "%i").split()


def list_submissions(directory):
    for line in run_slurm_command("scontrol", "show", "job", "--oneliner").splitlines():
        SUBMISSIONS[line.split()[0]] = line
    return [job for job in list(SUBMISSIONS.values()) if str(directory) in job]


@pytest.fixture(scope="module", autouse=True)
def record_submissions():
    """SLURM forgets a job after its default MinJobAge of 300 seconds."""
    stop = threading.Event()

    def poll():
        while not stop.wait(20):
            with suppress(subprocess.CalledProcessError):
                list_submissions("")

    threading.Thread(target=poll, daemon=True).start()
    yield
    stop.set()


def set_gpu_partition(study, name):
    """All that a site edits."""
    profile = study.directory / "slurm/config.yaml"
    text = profile.read_text()
    profile.write_text(re.sub(r"\"''\"( # for jobs with a GPU)", rf"{name}\1", text))


def test_a_grid_gives_the_tables_of_a_local_run(tmp_path, model_directory):
    grid = {} if os.environ.get("CONCEPTLAB_TEST_FULL_GRID") else SMALL_GRID
    local, cluster = (
        Checkout(tmp_path / name, model_directory, **grid) for name in ("local", "a cluster")
    )
    set_gpu_partition(cluster, "gpu")
    planned = cluster.plan()
    local.run("--cores", "2")
    cluster.run(*PROFILE, prefix=INSIDE)

    assert cluster.read_tables() == local.read_tables()
    assert len(cluster.read_provenance("fine_tuned/**")) == len(planned["fine_tune"])
    assert cluster.plan("--profile", "slurm") == cluster.plan() == {}
    load_count = sum(record.get("loaded_base_model", 0) for record in cluster.read_provenance())
    print(f"{load_count} loads of the base model")
    assert load_count <= (4 if grid else 20)
    submissions = list_submissions(tmp_path)
    for job in submissions:
        name = job.split("Comment=")[1].split()[0]
        runs_a_model = bool(re.search("post_train|perplexity|next_words|untuned|tuning", name))
        assert "JobState=COMPLETED" in job
        assert "Requeue=0" in job
        assert ("Partition=gpu" in job) == runs_a_model, job

    # A reverted setting and a second study are restored by the controller.
    cluster.run("--cores", "2", changes={"fine_tuning": {"steps": 1}, "tasks": ["snli"]})
    cluster.run(*PROFILE, prefix=INSIDE)
    cluster.run(*PROFILE, prefix=INSIDE, changes={"study": "second"})
    assert cluster.read_tables() == local.read_tables()
    assert len(list_submissions(tmp_path)) == len(submissions)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (["slurm_partition=all"], ["Partition=all", "TresPerJob=gres.gpu.1"]),
        (["gres='gpu:1'"], ["TresPerNode=gres.gpu.1"]),
        (["gres='gpu:1'", "gpu=0"], ["TresPerNode=gres.gpu.1"]),
    ],
)
def test_each_form_of_gpu_request_reaches_the_job(study, resources, expected):
    """The test cluster's GPUs are placeholder device files, which torch cannot use."""
    target = "results/test/untuned/snli/metrics.json"
    options = ["--set-resources", *(f"evaluate_untuned:{each}" for each in resources)]
    changes = {"compute": {"gpu": True}}
    study.run(
        target, *options, *PROFILE, "--retries", "0", prefix=INSIDE, changes=changes, fails=True
    )
    assert re.search(
        r"CUDA_VISIBLE_DEVICES=\d.*cannot use it", study.read_log("evaluate_untuned/snli")
    )
    (job,) = list_submissions(study.directory)
    assert all(re.search(pattern, job) for pattern in expected)
    assert len(re.findall(r"TresPer\w+=gres", job)) == 1


def test_a_group_is_cut_to_its_partitions_time_limit(study):
    """SLURM would keep the group's whole request, over 30 minutes, queued for ever."""
    set_gpu_partition(study, "short")
    changes = {"compute": {"time_factor": 4}}
    options = ["--forcerun", "score_perplexity", *PROFILE]
    controller = study.start(*options, prefix=INSIDE, changes=changes)
    output = controller.communicate(timeout=600)[0]
    assert not controller.returncode, output
    jobs = [job for job in list_submissions(study.directory) if "Partition=short" in job]
    assert any("TimeLimit=00:30:00" in job for job in jobs), jobs


def test_a_job_longer_than_its_partitions_time_limit_is_a_preflight_error(study):
    study.delete_result(ADAPTER)
    options = ["--set-resources", "post_train:slurm_partition=short", "post_train:runtime=600"]
    assert "allows 30" in study.run(*options, *PROFILE, prefix=INSIDE, fails=True)
    assert not list_submissions(study.directory)


def test_doctor_runs_on_the_gpu_partition(study):
    set_gpu_partition(study, "gpu")
    output = study.run(*PROFILE, command="doctor", prefix=INSIDE)
    assert re.search(r"ok +partitions.*ok +resume.*tokens/s", output, re.DOTALL)
    (job,) = list_submissions(study.directory)
    assert "Partition=gpu" in job


def test_doctor_names_an_unknown_gpu_partition(study):
    set_gpu_partition(study, "mistyped")
    output = study.run(*PROFILE, command="doctor", prefix=INSIDE, fails=True)
    assert re.search(r"FAILED +partitions.*'mistyped'", output)
    assert not list_submissions(study.directory)


def add_command(directory, name, script):
    """Return a command prefix under which `name` runs the shell `script`."""
    directory.mkdir()
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)
    return [*INSIDE, "env", f"PATH={directory}:{os.environ['PATH']}"]


@pytest.mark.parametrize("resource", ["slurm_account", "slurm_partition"])
def test_a_mistyped_account_or_partition_is_a_preflight_error(study, resource, tmp_path):
    """The test cluster has no accounting database, so a stub lists the user's accounts."""
    prefix = add_command(tmp_path / "bin", "sacctmgr", "echo nlp")
    study.delete_result(ADAPTER)
    options = ["--set-resources", f"post_train:{resource}=mistyped"]
    output = study.run(*options, *PROFILE, prefix=prefix, fails=True)
    assert f"The profile's {resource}='mistyped'" in output
    assert not list_submissions(study.directory)


@pytest.mark.parametrize(
    ("gres", "cause"),
    [("not a gres", "Invalid GRES format"), ("mistyped:1", "Invalid generic resource")],
)
def test_a_group_that_cannot_be_submitted_fails_with_the_cause(study, gres, cause):
    study.delete_result(ADAPTER)
    options = ["--set-resources", f"post_train:gres='{gres}'", "--retries", "0"]
    controller = study.start(*options, *PROFILE, prefix=INSIDE)
    assert cause in controller.communicate(timeout=120)[0]
    assert controller.returncode


def test_a_failing_job_does_not_hold_up_its_group(tmp_path, model_directory):
    study = Checkout(tmp_path, model_directory, **ONE_MODEL | {"variants": ["loss_context", "ntp"]})
    failure = "    assert config.identity.variant == 'ntp'\n    import pandas"
    script = study.directory / "workflow/scripts/post_train.py"
    script.write_text(script.read_text().replace("    import pandas", failure))
    output = study.run(*PROFILE, "--retries", "0", prefix=INSIDE, fails=True)
    status = {
        line.split()[0]: line.split()[1:]
        for line in study.run(command="status").splitlines()
        if line
    }
    assert status["news/ntp"] == ["#", "#", "#"], output
    assert status["news/loss_context"] == ["!", ".", "."]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, model_directory):
    study = Checkout(tmp_path_factory.mktemp("undisturbed"), model_directory, **ONE_MODEL, **LONG)
    study.run("--cores", "2")
    return study


@pytest.fixture
def study(undisturbed, tmp_path):
    return undisturbed.copy_to(tmp_path)


def start_until_checkpoint(study, directory):
    controller = study.start(*PROFILE, prefix=INSIDE)
    wait_until(lambda: list(study.results.glob(f"resume/{directory}/*/*/checkpoints/step-*.pt")))
    return controller


def test_a_cancelled_job_is_retried_with_more_time_and_resumes(study, undisturbed):
    study.delete_result(ADAPTER)
    # The request is five minutes plus an estimate from this machine's measured throughput.
    plan = study.run("--dry-run", *PROFILE, prefix=INSIDE)
    minutes = int(re.search(r"rule post_train:.*?runtime=(\d+)", plan, re.DOTALL)[1])
    assert minutes >= 5
    controller = start_until_checkpoint(study, ADAPTER)
    (job,) = list_running_jobs()
    run_slurm_command("scancel", job)
    output = controller.communicate(timeout=600)[0]
    assert controller.returncode == 0, output[-6000:]
    assert "Resuming after step" in study.read_log("post_train/news/loss_context/seed0")
    limits = run_slurm_command(
        "squeue", "-h", "-t", "all", "-j", f"{job},{int(job) + 1}", "-S", "i", "-o", "%l"
    )
    assert limits.split() == [f"{minutes}:00", f"{2 * minutes}:00"]
    assert study.read_tables() == undisturbed.read_tables()


def test_a_preempted_job_is_retried_and_resumes(study, undisturbed):
    study.delete_result(TUNED)
    controller = start_until_checkpoint(study, TUNED)
    (job,) = list_running_jobs()
    run_slurm_command("sbatch", "-p", "all", "-c", "4", "-o", os.devnull, "--wrap", "true")
    output = controller.communicate(timeout=600)[0]
    assert controller.returncode == 0, output[-6000:]
    assert "JobState=PREEMPTED" in run_slurm_command("scontrol", "show", "job", job)
    assert "Resuming after step" in study.read_log("fine_tune/snli/news/loss_context/seed0")
    assert study.read_tables() == undisturbed.read_tables()


def test_a_job_that_times_out_resumes(study, undisturbed):
    study.delete_result(TUNED)
    controller = start_until_checkpoint(study, TUNED)
    (job,) = list_running_jobs()
    # Else it would finish before SLURM next looks at the clock. SLURM wakes it to end it.
    for line in run_slurm_command("scontrol", "listpids", job).splitlines()[1:]:
        with suppress(ProcessLookupError):
            os.kill(int(line.split()[0]), signal.SIGSTOP)
    run_slurm_command("scontrol", "update", f"jobid={job}", "TimeLimit=1")
    output = controller.communicate(timeout=600)[0]
    assert controller.returncode == 0, output[-6000:]
    assert "JobState=TIMEOUT" in run_slurm_command("scontrol", "show", "job", job)
    assert "Resuming after step" in study.read_log("fine_tune/snli/news/loss_context/seed0")
    assert study.read_tables() == undisturbed.read_tables()


def test_a_job_that_outlives_its_controller_is_not_trained_again(study, undisturbed):
    study.delete_result(TUNED)
    controller = start_until_checkpoint(study, TUNED)
    os.killpg(controller.pid, signal.SIGKILL)
    controller.communicate()
    wait_until(lambda: not list_running_jobs())
    provenance = study.results / TUNED / "adapter_model.provenance.json"
    first = provenance.read_text()

    study.run("--unlock")
    study.run(*PROFILE, prefix=INSIDE)

    assert provenance.read_text() == first
    assert study.read_tables() == undisturbed.read_tables()


def test_a_full_disk_loses_nothing(study, undisturbed, request):
    results = study.results.parent
    original = results.rename(study.directory / "original")
    results.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", results], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", results], check=True))
    shutil.copytree(original, results, dirs_exist_ok=True)
    study.delete_result(ADAPTER)
    controller = study.start("--cores", "2")
    wait_until(lambda: list(study.results.glob(f"resume/{ADAPTER}/*/*/checkpoints/step-*.pt")))
    with pytest.raises(OSError, match="No space"):
        (study.results / "filler").write_bytes(bytes(20 * 2**20))
    assert "No space left" in controller.communicate(timeout=600)[0]
    assert controller.returncode

    (study.results / "filler").unlink()
    study.run("--cores", "2")

    assert "Resuming after step" in study.read_log("post_train/news/loss_context/seed0")
    assert study.read_tables() == undisturbed.read_tables()


def test_two_ranks_give_the_results_of_one(tmp_path, model_directory):
    single, sharded = create_pair(tmp_path, model_directory)
    target = f"results/test/{TUNED}/metrics.json"
    single.build(target)
    # The test cluster has one node, so only the command shows that the job asks for just one.
    script = f'echo "$@" >>"{tmp_path}/sbatch.log"; exec {shutil.which("sbatch")} "$@"'
    sharded.run(target, *PROFILE, prefix=add_command(tmp_path / "bin", "sbatch", script))
    commands = (tmp_path / "sbatch.log").read_text()
    assert commands.count("--nodes=1") == commands.count("--parsable") > 0
    assert sharded.read_provenance(TUNED)[0]["processes"] == 2
    assert_same_results(sharded, single)


def test_a_job_that_slurm_has_forgotten_is_retried(study, undisturbed, request):
    configuration = Path("/etc/slurm/slurm.conf")
    original = configuration.read_text()

    def reconfigure(text):
        configuration.write_text(text)
        run_slurm_command("scontrol", "reconfigure")

    request.addfinalizer(lambda: reconfigure(original))
    reconfigure(f"{original}MinJobAge=2\n")
    study.delete_result(TUNED)
    controller = start_until_checkpoint(study, TUNED)
    (job,) = list_running_jobs()
    controller.send_signal(signal.SIGSTOP)
    run_slurm_command("scancel", job)
    wait_until(
        lambda: job not in run_slurm_command("squeue", "-h", "-t", "all", "-o", "%i").split(),
        interval=1,
    )
    controller.send_signal(signal.SIGCONT)
    output = controller.communicate(timeout=600)[0]
    assert controller.returncode == 0, output[-6000:]
    assert study.read_tables() == undisturbed.read_tables()
