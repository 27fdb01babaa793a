"""The self-check in bf16, and the ways down after errors, with CUDA graphs emulated on the CPU."""

import itertools

import pytest
import torch

from conceptlab.config.training import Lora, Optimization
from conceptlab.downstream.classification import classify
from conceptlab.downstream.prompts import PromptEncoder
from conceptlab.errors import InputError
from conceptlab.scoring import cuda_graphs, flex_attention
from conceptlab.scoring.backend import TreeBackend
from conceptlab.scoring.compilation import CompiledBackend
from conceptlab.scoring.cuda_graphs import GraphCache
from conceptlab.scoring.fallbacks import MIN_TOKEN_BUDGET
from conceptlab.scoring.self_check import check_compiled, find_mismatch
from conceptlab.training.trainer import Trainer
from helpers.compilation import CpuRecorder, attend_densely, create_base
from helpers.model_fixtures import create_random_adapter
from helpers.tasks import ROWS, TEMPLATE
from helpers.training import sample_batches


def check_bf16_backend(model_type="llama"):
    """Run the layers without Dynamo, since the faults are outside it."""
    base = create_base(model_type, None, torch.bfloat16, initializer_range=0.1)
    with torch.compiler.set_stance("force_eager"):
        backend = CompiledBackend(base.model, base.layout)
        return find_mismatch(check_compiled, backend, base.layout, 32)


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gemma2"])
def test_self_check_accepts_bf16_rounding(compiler, model_type):
    assert check_bf16_backend(model_type) is None


def test_self_check_rejects_a_scale_that_is_5_percent_off_in_bf16(compiler, monkeypatch):
    def attend(*args, scale, **options):
        return attend_densely(*args, scale=1.05 * scale, **options)

    monkeypatch.setattr(flex_attention, "flex_attention", attend)
    assert "differ by a relative error" in check_bf16_backend()


def test_self_check_rejects_a_mask_shifted_past_the_first_block_in_bf16(compiler, monkeypatch):
    def attend(*args, block_mask, **options):
        is_visible = block_mask.mask_mod
        block_mask.mask_mod = lambda b, h, q, k: is_visible(b, h, q - (q > 256).long(), k)
        return attend_densely(*args, block_mask=block_mask, **options)

    monkeypatch.setattr(flex_attention, "flex_attention", attend)
    assert "differ by a relative error" in check_bf16_backend()


@pytest.mark.parametrize("index", range(3), ids=["queries", "keys", "weights"])
def test_self_check_rejects_a_stale_graph_input_in_bf16(compiler, monkeypatch, index):
    replay, first_inputs = cuda_graphs._Replay.forward, []

    def replay_stale_input(context, graph, *inputs):
        first_inputs.append(inputs[index].clone())
        return replay(context, graph, *inputs[:index], first_inputs[0], *inputs[index + 1 :])

    monkeypatch.setattr(cuda_graphs._Replay, "forward", staticmethod(replay_stale_input))
    assert "differ by a relative error" in check_bf16_backend()


def test_no_graph_is_captured_past_the_pool_limit():
    class GrowingRecorder(CpuRecorder):
        def record_passes(self, *passes):
            self.pool_bytes += 10 if self.pool_bytes > 1 else 99
            return super().record_passes(*passes)

    graphs, weights = GraphCache(40, GrowingRecorder), torch.ones(2, 1, requires_grad=True)
    for bucket in range(1, 40):
        queries, keys = torch.full((2, bucket), bucket), torch.zeros(3, bucket)
        states = graphs.run_bucket(lambda q, k, w: q.T * w.T, queries, keys, weights, True)
        assert torch.autograd.grad(states.sum(), weights)[0].tolist() == [[bucket**2]] * 2
    assert sorted(graphs._graphs) == [1, 2, 3, 40]


def run_job(base, encoder, inject_fault=lambda scorer: None):
    """Return a training's curve and weights, and the answers of the trained model."""
    parent = create_random_adapter(base.layout, Lora(), 1)
    adapter, batches = base.layout.create_adapter(Lora(), 0), sample_batches(3)
    scorer = base.create_scorer([parent], adapter, token_budget=256)
    inject_fault(scorer)
    curve = Trainer(scorer, batches, batches[0], Optimization(learning_rate=1e-3)).train()
    answers = classify(scorer, PromptEncoder(encoder, TEMPLATE), [*ROWS.texts[:6]])
    losses = [point[name] for point in curve for name in point if name != "step"]
    return losses, answers.to_dict("list")


@pytest.fixture
def assert_recovers(compiler, encoder):
    def check(inject_fault):
        expected_losses, expected_answers = run_job(create_base("llama", None), encoder)
        with torch.compiler.set_stance("force_eager"):
            base = create_base("llama", compiler)
            losses, answers = run_job(base, encoder, inject_fault)
        assert losses == pytest.approx(expected_losses, abs=1e-3)
        assert answers == expected_answers
        return base.backend_description.split("; before that: ")

    return check


def raise_during(monkeypatch, should_fail, error=torch.OutOfMemoryError):
    """Fail after a pack's forward pass, when earlier packs have added to the gradient."""
    for backend_type in (TreeBackend, CompiledBackend):

        def compute_states(*args, original=backend_type.compute_states):
            states = original(*args)
            if should_fail(args[0]):
                raise error("injected")
            return states

        monkeypatch.setattr(backend_type, "compute_states", compute_states)


FALLBACKS = [
    "compiled",
    "compiled; no CUDA graphs",
    *(f"compiled; no CUDA graphs; token_budget={budget}" for budget in (128, 64, 32)),
    f"compiled; no CUDA graphs; token_budget={MIN_TOKEN_BUDGET}; recomputed activations",
    "tree, uncompiled: the weights stay quantized, since they would fill the GPU",
]


@pytest.mark.parametrize("count", [1, 2, 5, 6])
@pytest.mark.parametrize("first_failing_pass", [2, 4], ids=["training", "validation"])
def test_out_of_memory_takes_each_fallback_in_order(
    assert_recovers, monkeypatch, caplog, count, first_failing_pass
):
    def inject_fault(scorer):
        passes = itertools.count(1)

        def should_fail(backend):
            is_enough = scorer.describe_backend() in FALLBACKS[count:]
            return next(passes) >= first_failing_pass and not is_enough

        raise_during(monkeypatch, should_fail)

    assert assert_recovers(inject_fault)[::-1] == FALLBACKS[: count + 1]
    assert f"backend={FALLBACKS[count]} after OutOfMemoryError" in caplog.text


def test_out_of_memory_while_decoding_gives_the_same_answers(assert_recovers, monkeypatch):
    def inject_fault(scorer):
        score_chunk = scorer.score_chunk

        def fail_on_large_budget(tree, chunk):
            if scorer.token_budget > 64 and len(chunk.key_nodes) > len(chunk.nodes):
                raise torch.OutOfMemoryError
            return score_chunk(tree, chunk)

        monkeypatch.setattr(scorer, "score_chunk", fail_on_large_budget)

    assert assert_recovers(inject_fault)[0] == FALLBACKS[3]


@pytest.mark.parametrize(
    "error, expected",
    [
        (RuntimeError, "tree, uncompiled: RuntimeError: injected"),
        (torch.OutOfMemoryError, "compiled; no CUDA graphs"),
    ],
)
def test_failed_capture_gives_the_same_result(assert_recovers, monkeypatch, error, expected):
    def fail_capture(recorder, forward, backward):
        forward()
        raise error("injected")

    descriptions = assert_recovers(
        lambda _: monkeypatch.setattr(CpuRecorder, "record_passes", fail_capture)
    )
    assert descriptions == [expected, "compiled"]


def test_compiled_error_while_scoring_continues_uncompiled(assert_recovers, monkeypatch):
    def should_fail(backend):
        return backend.name == "compiled" and not torch.is_grad_enabled()

    descriptions = assert_recovers(lambda _: raise_during(monkeypatch, should_fail, RuntimeError))
    assert descriptions[0] == "tree, uncompiled: RuntimeError: injected"


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError, InputError])
def test_error_that_no_fallback_removes_is_raised(assert_recovers, monkeypatch, error):
    with pytest.raises(error, match="injected"):
        assert_recovers(lambda _: raise_during(monkeypatch, lambda backend: True, error))
