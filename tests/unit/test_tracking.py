import sys

from conceptlab.config.tracking import Tracking
from conceptlab.training.tracking import Tracker, read_metrics


def write_steps(directory, config, curve, steps):
    tracker = Tracker(directory, "name", "key", config)
    with tracker.open_run(curve, 5):
        tracker.write_rows([{"step": step, "train_loss": 1 / step} for step in steps])


def test_a_resumed_run_continues_its_curve_after_the_checkpoint(tmp_path):
    write_steps(tmp_path, Tracking(), [], [1, 2, 3])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "tra')
    write_steps(tmp_path, Tracking(), [{"step": 1}, {"step": 2}], [3, 4, 5])
    assert [row["train_loss"] for row in read_metrics(tmp_path)] == [1 / n for n in range(1, 6)]
    assert b"train_loss" in max(tmp_path.glob("events.out.tfevents.*")).read_bytes()
    assert not {"wandb", "mlflow"} & sys.modules.keys()


def test_a_failing_tracker_does_not_stop_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    write_steps(tmp_path, Tracking(mlflow={"uri": "unused"}), [], [1, 2])
    assert len(read_metrics(tmp_path)) == 2
