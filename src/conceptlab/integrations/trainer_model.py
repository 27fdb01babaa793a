"""A user's model: loading it, and scoring it through the wrappers of DDP and FSDP2."""

import copy
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import peft
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

from conceptlab.components.spans import Span
from conceptlab.components.terms import AnyTerm, Term
from conceptlab.devices.selection import estimate_token_budget
from conceptlab.errors import InputError
from conceptlab.scoring.backend import Backend, TreeBackend
from conceptlab.scoring.kernels import replace_forwards
from conceptlab.scoring.scorer import Scorer, unwrap_peft
from conceptlab.scoring.self_check import select_backend_type
from conceptlab.scoring.trainer_backend import TrainerBackend

# A zero loss whose backward pass reaches every layer, for a rank that has no terms.
IDLE_TERMS = [Term([Span((0, 0), 1)], 0.0)]


def load_model(model: Any, args: Any, peft_config: Any, quantization_config: Any) -> Any:
    """Load `model` if it is a name, and add the adapter of `peft_config`."""
    set_seed(args.seed)  # the adapter's initial weights are random
    options = dict(getattr(args, "model_init_kwargs", None) or {})
    if quantization_config is not None:
        options["quantization_config"] = quantization_config
    if isinstance(model, str):
        trusts_code = getattr(args, "trust_remote_code", False)
        defaults = {"dtype": "float32", "trust_remote_code": trusts_code}
        if "quantization_config" in options:  # quantized weights cannot be moved later
            defaults["device_map"] = {"": args.device}
        model = AutoModelForCausalLM.from_pretrained(model, **defaults | options)
    elif options:
        raise InputError(f"{sorted(options)} apply only if `model` is a name or a directory.")
    if peft_config is None:
        return model
    if isinstance(model, peft.PeftModel):
        raise InputError("`model` already has an adapter, so it takes no `peft_config`.")
    return peft.get_peft_model(model, peft_config)


def load_tokenizer(model: Any, args: Any) -> Any:
    if not model.config.name_or_path:
        raise InputError("The model has no `name_or_path`, so `processing_class` is required.")
    return AutoTokenizer.from_pretrained(
        model.config.name_or_path,
        revision=(getattr(args, "model_init_kwargs", None) or {}).get("revision"),
        trust_remote_code=getattr(args, "trust_remote_code", False),
    )


class ModelRunner:
    """Runs passes of `model`, which DDP or FSDP2 may wrap later."""

    def __init__(self, model: Any, accelerator: Any, token_budget: int | None) -> None:
        self._root, self._model, self._accelerator = model, unwrap_peft(model), accelerator
        self._backend_type = select_backend_type(self._model, trust_verified=True)
        self.shares_prefixes = self._backend_type.shares_prefixes
        if accelerator.is_fsdp2 and not self.shares_prefixes:
            raise InputError(
                f"model_type={self._model.config.model_type!r} is scored in padded rows, whose "
                "number of passes differs between ranks. Use DDP instead of FSDP2."
            )
        self._requested_budget = token_budget
        self._frozen_model: Any = None
        self._frozen_backend: Backend | None = None

    def get_token_budget(self) -> int:
        return self._requested_budget or estimate_token_budget(self._model)

    def keep_frozen_base(self) -> None:
        """Copy the model as it is now. The copy shares the parameters that are not trained."""
        state = self._accelerator.state
        if self._accelerator.is_fsdp2 and state.fsdp_plugin.cpu_ram_efficient_loading:
            raise InputError("uses_base=True needs FSDP's cpu_ram_efficient_loading=False.")
        shared = {id(each): each for each in self._model.parameters() if not each.requires_grad}
        self._frozen_model = copy.deepcopy(self._model, shared).eval().requires_grad_(False)

    @contextmanager
    def open_scorer(self) -> Iterator[Scorer]:
        """Yield a scorer for forward and backward passes inside the block."""
        is_tree = self._backend_type is TreeBackend
        backend = (TrainerBackend if is_tree else self._backend_type)(self._model)
        if self._accelerator.is_fsdp2:  # its parameters may be offloaded to the CPU
            backend.device = self._accelerator.device
        scorer = Scorer(backend, self.get_token_budget())
        scorer.recomputes_activations = self._model.is_activation_checkpointing
        if self._frozen_model is not None:
            self._frozen_backend = self._frozen_backend or self._backend_type(
                self._frozen_model.to(backend.device)
            )
            scorer.frozen_base = self._frozen_backend
        with backend.configure_model() if isinstance(backend, TrainerBackend) else nullcontext():
            yield scorer

    def compute_loss(
        self, wrapper: Any, scorer: Scorer, terms: Sequence[AnyTerm], scale: float
    ) -> tuple[Tensor, Tensor]:
        """Return `scale` times the loss: to backpropagate, and as a detached fp32 value.

        DDP and FSDP2 synchronize gradients only for what `wrapper`'s forward method returns, so
        the scorer runs as that method. FSDP2 may round the result to its output dtype.
        """
        values: list[Tensor] = []
        own_forward = self._root.forward

        def run_scorer() -> Tensor:
            # FSDP2 gathers the output layer's weights in a hook, which the scorer bypasses.
            if hasattr(head := self._model.get_output_embeddings(), "unshard"):
                head.unshard()
            with replace_forwards({self._root: own_forward}), self._accelerator.autocast():
                loss = scale * scorer.compute_loss(terms or IDLE_TERMS)
            values.append(loss.detach())
            return loss

        with replace_forwards({self._root: operator.call}):
            return wrapper(run_scorer), values[0]
