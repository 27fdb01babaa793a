"""Two CPU ranks against one, through the workflow."""

from helpers.architectures import create_any_model
from helpers.sharding import assert_same_results, create_pair

ADAPTER = "adapters/news/loss_context/seed0"


def test_two_ranks_give_one_ranks_adapters_and_tables(tmp_path, model_directory):
    single, sharded = create_pair(tmp_path, model_directory)
    for study in (single, sharded):
        study.build()
    assert sharded.read_provenance(ADAPTER)[0]["processes"] == 2
    assert_same_results(sharded, single)


def test_a_recurrent_model_is_sharded_as_padded_rows(tmp_path, tokenizer):
    create_any_model("lfm2", vocab_size=len(tokenizer)).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    single, sharded = create_pair(tmp_path, tmp_path / "model")
    for study in (single, sharded):
        study.build("results/test/fine_tuned/snli/news/loss_context/seed0/metrics.json")
    assert sharded.read_provenance(ADAPTER)[0]["backend"] == "padded"
    assert_same_results(sharded, single)


def test_full_weights_resume_with_another_number_of_ranks(tmp_path, model_directory):
    def get_last_step():
        paths = sharded.results.glob("resume/**/step-*.pt")
        return max((int(path.stem[5:]) for path in paths), default=0)

    training = {
        "full_weights": True,
        "epochs": 20,
        "validate_every": 3,
        "learning_rate": 1e-4,
        "keep": "best",
    }
    single, sharded = create_pair(tmp_path, model_directory, post_training=training)
    target = f"results/test/{ADAPTER}/model.safetensors"
    single.build(target)
    for rank_count in (2, 1):
        step = get_last_step()
        changes = {"compute": {"gpus_per_job": rank_count}}
        sharded.kill_when(
            lambda step=step: get_last_step() > step, target, "--nolock", changes=changes
        )
    sharded.build(target)
    assert "Resuming after step" in sharded.read_log("post_train/news/loss_context/seed0")
    assert_same_results(sharded, single)
