"""Train the probes of CONEM's Combined embeddings, and their shuffled-label control."""

from typing import Self

from conceptlab.config.conem import Probes
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext

PAPER_CONCEPT_COUNT = 15


class Config(StageConfig):
    runs_model = True

    probes: Probes
    seed: int

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        return cls(probes=context.study.probes, seed=context.study.seeds[0])

    def estimate_tokens(self, data: DataStatistics) -> float:
        return PAPER_CONCEPT_COUNT * self.probes.inputs_per_concept * sum(self.probes.noise_tokens)


def run(job: Job, config: Config) -> None:
    from conceptlab.conem.embeddings import ConceptTable
    from conceptlab.conem.probes import run_probe_grid
    from conceptlab.execution.session import ModelSession

    session = ModelSession(job)
    table = ConceptTable.load(job.get_input("embeddings"), "concatenation")
    scorer = session.create_scorer(extra_inputs=table.to(session.base.model.device))
    probes, control = run_probe_grid(scorer, session.encoder, table, config.probes, config.seed)
    probes.to_parquet(job.get_output("probes"), index=False)
    control.to_parquet(job.get_output("control"), index=False)
