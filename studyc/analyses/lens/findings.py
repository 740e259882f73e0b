"""Where the lens shows the answer best, in plain sentences."""

from collections.abc import Iterator

from studyc.reporting.findings import (
    Finding,
    counted,
    estimate,
    grouped,
    subject,
)
from studyc.results.queries import Results

_LENS = """
SELECT *, site_text(layer, site) AS place, measure = 'kl' AND site = 'residual' AND layer = n_layers - 1 AS is_the_output
FROM lens JOIN (SELECT model, n_layers FROM models) USING (model)
ORDER BY probe, model, task, prompt, read_at, measure, is_the_output, if(measure = 'kl', -value, value) DESC NULLS LAST, layer"""
_KEYS = ("probe", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_LENS).records(), *_KEYS, "measure"):
        best, name = rows[0], subject(rows[0], *_KEYS)
        if best["value"] is None:
            yield Finding(name, f"The lens was not applied, since {best['reason']}.", "unclear")
            continue
        measure, extreme = (
            best["measure"].replace("_", " "),
            "lowest" if best["measure"] == "kl" else "highest",
        )
        apart = any(row["is_the_output"] for row in rows[1:])
        where = best["place"] + ", apart from the last layer, where it is 0 by definition" * apart
        answer = f"Read straight through the output layer, the {measure} is {extreme} at {where}."
        evidence = [
            f"It is {estimate(best, 'value')} there, over {counted(best['n_examples'], 'example')}."
        ]
        caution = "this is a description and no test, and an earlier layer may hold the answer in another form"
        yield Finding(name, answer, "unclear", evidence, caution, "#lens")


def methods(results: Results) -> Iterator[str]:
    yield "The logit lens sends each layer's activation through the model's final norm and output layer."
