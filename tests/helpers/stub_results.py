"""Store a placeholder for every planned job: `python stub_results.py SNAKEMAKE_ARGUMENTS...`."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from conceptlab.cli.planning import plan_workflow
from conceptlab.files import hash_file
from conceptlab.store.artifacts import write_view
from conceptlab.store.provenance import Provenance

LARGE_FILE_BYTES = 1_100_000  # above the size from which digests are cached

with plan_workflow(sys.argv[1:]) as (_, planner):
    digests = {}
    for job in planner.jobs:
        with planner.store.create_staging_directory() as staged:
            for path in map(Path, job.definition.output_paths):
                is_large = path.match("news/ntp/*/*.safetensors")
                content = '{"name": "stub", "revision": "1"}'
                (staged / path.name).write_text(content.ljust(is_large * LARGE_FILE_BYTES))
                if path.suffix == ".parquet":  # `plan` reads the results, for the power table
                    pq.write_table(pa.table({"stub": []}), staged / path.name)
                digests[str(path)] = hash_file(staged / path.name)
            outputs = {Path(path).name: digests[path] for path in job.definition.output_paths}
            provenance = {
                **{"format_version": 2, "key": job.key, "rule": job.rule, "dtype": job.dtype},
                **{"wildcards": job.definition.wildcards, "seconds": 1, "billions": 0},
                "libraries": sorted(job.libraries),
                **{"outputs": list(outputs), "output_digests": outputs},
                **{"finished": "2027-01-01", "settings": job.config.model_dump(mode="json")},
                "inputs": {
                    p.removeprefix(f"{planner.paths.root}/"): digests[p] for p in job.producers
                },
                **({"model": {"revision": "1"}} if job.model_job else {}),
            }
            entry = planner.store.commit(staged, Provenance(**provenance), lambda entry: False)
        write_view(entry, Path(job.first_output).parent)
