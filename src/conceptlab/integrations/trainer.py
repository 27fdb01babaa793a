"""`conceptlab.ConceptTrainer`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput

from conceptlab.components.terms import AnyTerm, Term
from conceptlab.errors import InputError
from conceptlab.integrations import trainer_data as data
from conceptlab.integrations import trainer_options as options
from conceptlab.integrations.trainer_model import ModelRunner, load_model, load_tokenizer
from conceptlab.integrations.trainer_objective import Objective, split_into_passes
from conceptlab.scoring.scorer import Scorer, uses_base

# Before training, the objective runs on this many samples, to find terms with `uses_base`.
PROBED_SAMPLE_COUNT = 8


@dataclass
class _Pass:
    """One prefix tree. It is no tuple, since `Trainer` rebuilds the tuples of its inputs."""

    scorer: Scorer
    terms: Sequence[AnyTerm]
    value: Tensor | None = None
    """The loss in fp32, once `compute_loss` has run."""


class ConceptTrainer(Trainer):
    """A `transformers.Trainer` whose loss is an objective of the laboratory.

    A batch runs as a prefix tree: its texts without padding, and their members as branches. A
    step's loss is the sum of the objective's terms, divided by the step's scored tokens.

    - `model`: a causal model, with or without PEFT, or its name or directory.
    - `args`: `TrainingArguments`, or TRL's `SFTConfig`.
    - `train_dataset`, `eval_dataset`: a `Dataset` or `IterableDataset` with `text`, `messages`,
      or `prompt` and `completion`, and with the column `concepts` from `annotate`.
    - `processing_class`: the tokenizer. The default is the model's.
    - `objective`: a function, or a name or reference as in a variant.
    - `objective_settings`: the objective's keyword-only parameters.
    - `peft_config`: an adapter to add to `model`.
    - `quantization_config`: how to quantize a `model` that is given by name.
    - `max_length`, `completion_only_loss`, `assistant_only_loss`: as in `SFTConfig`, whose values
      they replace.
    - `token_budget`: the tree nodes in one pass. It changes memory and rounding only.
    - `callbacks`, `optimizers`, `optimizer_cls_and_kwargs`: as in `Trainer`.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: Any,
        args: TrainingArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        objective: str | Callable[..., Any] = "concept_loss",
        objective_settings: Mapping[str, Any] | None = None,
        peft_config: Any = None,
        quantization_config: Any = None,
        max_length: int | None = None,
        completion_only_loss: bool | None = None,
        assistant_only_loss: bool | None = None,
        token_budget: int | None = None,
        callbacks: list[Any] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
    ) -> None:
        args = args or TrainingArguments()
        options.check_arguments(args)
        data_options = options.read_data_options(
            args,
            max_length=max_length,
            completion_only_loss=completion_only_loss,
            assistant_only_loss=assistant_only_loss,
        )
        if token_budget is not None and token_budget < 1:
            raise InputError(f"token_budget={token_budget}; expected a positive integer.")
        self._objective = Objective(objective, objective_settings or {})
        model = load_model(model, args, peft_config, quantization_config)
        options.warn_about_router_loss(model.config.get_text_config(), args)
        tokenizer = load_tokenizer(model, args) if processing_class is None else processing_class
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # that of a processor
        options.configure_tokenizer(tokenizer, args)
        self._preparer = data.DatasetPreparer(
            tokenizer, data_options, args, self._objective.needs_concepts
        )
        # Each rank reads a stream itself, since a batch of strings cannot be dispatched.
        args.accelerator_config.dispatch_batches = False
        train_dataset = self._prepare_dataset(train_dataset, "train_dataset", args)
        super().__init__(
            model=model,
            args=args,
            data_collator=data.collate_rows,
            train_dataset=train_dataset,
            eval_dataset=self._prepare_dataset(eval_dataset, "eval_dataset", args),
            processing_class=tokenizer,
            callbacks=callbacks,
            optimizers=optimizers,
            optimizer_cls_and_kwargs=optimizer_cls_and_kwargs,
        )
        options.check_parallelism(self.accelerator)
        self._signature_columns = [data.SAMPLES_COLUMN, args.length_column_name]
        self._runner = ModelRunner(model, self.accelerator, token_budget)
        encoding = data.create_encoding_options(tokenizer, data_options)
        self._training_set = data.LazyTrainingSet(train_dataset, tokenizer, args.seed, encoding)
        if self._probe_uses_base():
            self._runner.keep_frozen_base()

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Any]], Tensor]:
        """Return a step's encoded batches, and the mean over the ranks of their scored tokens."""
        batches = [
            self._encode_batch(batch[data.SAMPLES_COLUMN])
            for batch in islice(epoch_iterator, num_batches)
        ]
        token_count = torch.tensor(sum(batch["token_count"] for batch in batches), device=device)
        if batches and self.args.average_tokens_across_devices:
            total = self.accelerator.reduce(token_count, "sum")
            return batches, total / self.accelerator.num_processes
        return batches, token_count

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """Run a batch in one pass, or in several if it exceeds the token budget."""
        passes = self._split_into_passes(map(self._objective.build_terms, inputs["samples"]))
        loss = torch.zeros((), device=self.args.device)
        model.train()  # a change of mode selects hub kernels, which replaces the layers' forwards
        with self._runner.open_scorer() as scorer:
            for index, terms in enumerate(passes, 1):
                # DDP's ranks may differ in their passes, so only the last one synchronizes.
                is_local = index < len(passes) and not self.accelerator.is_fsdp2
                tree = _Pass(scorer, terms)
                with self.accelerator.no_sync(model) if is_local else nullcontext():
                    super().training_step(model, {"pass": tree}, num_items_in_batch)
                assert tree.value is not None
                loss += tree.value
        # `Trainer` would log the mean of the earlier losses in its place, and go on.
        if not loss.isfinite():
            raise FloatingPointError(f"loss={loss.item()} at step {self.state.global_step + 1}.")
        return loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        tree = inputs["pass"]
        scale = 1 if num_items_in_batch is None else 1 / num_items_in_batch
        loss, tree.value = self._runner.compute_loss(model, tree.scorer, tree.terms, scale)
        return (loss, None) if return_outputs else loss

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader[Any]:
        """Every rank gets every row, so that none is repeated to fill the last batch."""
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        if (dataset := self.eval_dataset if eval_dataset is None else eval_dataset) is None:
            raise InputError("Evaluation needs an `eval_dataset`.")
        dataset = self._prepare_dataset(dataset, "eval_dataset", self.args)
        batch_size = self.args.eval_batch_size * self.args.world_size
        return DataLoader(dataset, batch_size, collate_fn=data.collate_rows)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader[Any]:
        return self.get_eval_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: DataLoader[Any],
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        """Report the objective's `loss` and the next-token `ntp_loss`, each per scored token."""
        self._totals = torch.zeros(4, dtype=torch.float64)
        output = super().evaluation_loop(dataloader, description, True, None, metric_key_prefix)
        totals = self.accelerator.gather(self._totals[None].to(self.args.device)).sum(0)
        loss, ntp_loss, token_count, sample_count = totals.tolist()
        if not token_count:
            raise InputError("No row of eval_dataset has a token to score.")
        output.metrics[f"{metric_key_prefix}_loss"] = loss / token_count
        output.metrics[f"{metric_key_prefix}_ntp_loss"] = ntp_loss / token_count
        return output._replace(num_samples=int(sample_count))

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[None, ...]:
        """Add this rank's part of a batch to the totals of `evaluation_loop`."""
        own = inputs[data.SAMPLES_COLUMN][self.args.process_index :: self.args.world_size]
        batch = self._encode_batch(own)
        log_probs: list[Tensor] = []

        def record_log_prob(scores: Tensor) -> Tensor:
            log_probs.append(scores.sum())
            return scores.sum()

        # Terms of weight 0 read the next-token loss off the same pass.
        passes = self._split_into_passes(
            [*self._objective.build_terms(texts), Term([t.span for t in texts], 0, record_log_prob)]
            for texts in batch["samples"]
        )
        with self._runner.open_scorer() as scorer:
            losses = [self._runner.compute_loss(model, scorer, terms, 1)[1] for terms in passes]
        totals = [float(sum(losses)), -float(sum(log_probs)), batch["token_count"], len(own)]
        self._totals += torch.tensor(totals, dtype=torch.float64)
        return None, None, None

    def _prepare_dataset(self, dataset: Any, name: str, args: TrainingArguments) -> Any:
        if dataset is None:
            return None
        if name == "eval_dataset" and isinstance(dataset, dict):
            return {key: self._prepare_dataset(each, name, args) for key, each in dataset.items()}
        if self._preparer.is_prepared(dataset):
            return dataset
        with args.main_process_first():  # the other ranks then read the data set's cache
            return self._preparer.prepare_dataset(dataset, name)

    def _probe_uses_base(self) -> bool:
        dataset = self.train_dataset or self.eval_dataset or []
        dataset = next(iter(dataset.values())) if isinstance(dataset, dict) else dataset
        texts = self._training_set.encode_sentences(data.read_samples(dataset, PROBED_SAMPLE_COUNT))
        return any(map(uses_base, self._objective.build_terms(texts)))

    def _encode_batch(self, batch: Sequence[str]) -> dict[str, Any]:
        """`Trainer` counts tokens and FLOPs from `input_ids` and `attention_mask`."""
        samples = self._training_set.encode_samples(data.parse_samples(batch))
        tokens = [token for texts in samples for token in data.get_longest_tokens(texts)]
        return {
            "samples": samples,
            "token_count": sum(text.span.length for texts in samples for text in texts),
            "input_ids": torch.tensor([tokens]),
            "attention_mask": torch.ones(1, len(tokens), dtype=torch.long),
        }

    def _split_into_passes(self, samples: Iterable[list[AnyTerm]]) -> list[list[AnyTerm]]:
        """FSDP2 gathers weights in every pass, so its ranks get equally many, some empty."""
        budget = self._runner.get_token_budget()
        passes = split_into_passes(samples, budget, self._runner.shares_prefixes) or [[]]
        if not self.accelerator.is_fsdp2:
            return passes
        counts = self.accelerator.gather(torch.tensor([len(passes)], device=self.args.device))
        return passes + [[]] * (int(counts.max()) - len(passes))
