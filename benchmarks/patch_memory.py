"""The peak memory of a whole run of patches in GPT-2, as the sites grow in number."""

from pathlib import Path
from tempfile import TemporaryDirectory

import studyc
from benchmarks.processes import measured_command
from studyc.core.shipped import shipped
from studyc.spec.mappings import as_yaml

SITES = [
    ["residual"],
    ["residual", "heads"],
    ["residual", "attention", "mlp", "neurons", "heads", "queries", "keys", "values"],
]


def main():
    study = studyc.load(shipped("studies") / "indirect-object.yaml") | {"probes": {}}
    for sites in SITES:
        patch = {"type": "patch", "from": "swapped", "sites": sites, "examples": 32}
        with TemporaryDirectory() as folder:
            Path(folder, "s.yaml").write_text(as_yaml(study | {"interventions": {"p": patch}}))
            _, peak = measured_command(
                "run", "s.yaml", "--out", "run", "--no-report", folder=folder
            )
            [(count,)] = studyc.sql(
                Path(folder, "run"), "SELECT count(*) FROM intervention_effects"
            ).rows
        print(f"{count:,} sites: peak {peak / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
