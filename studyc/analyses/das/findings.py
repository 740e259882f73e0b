"""What each search found, in plain sentences."""

from collections.abc import Iterator

from studyc.reporting.findings import (
    Finding,
    counted,
    estimate,
    grouped,
    percent,
    subject,
)
from studyc.reporting.methods import stated
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_SEARCHES = """
SELECT r.*, site_text(layer, site) AS place, c.log_odds AS control_odds, c.log_odds_high AS control_high
FROM (FROM interchanges WHERE NOT control) r LEFT JOIN (FROM interchanges WHERE control) c USING (probe, model, task, prompt, read_at, layer, site, rank)
ORDER BY probe, model, task, prompt, read_at, r.log_odds DESC NULLS LAST, layer, site, rank"""
_KEYS = ("probe", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_SEARCHES).records(), *_KEYS):
        best, name = rows[0], subject(rows[0], *_KEYS)
        if best["reason"]:
            yield Finding(name, f"Nothing was searched for, since {best['reason']}.", "unclear")
            continue
        evidence = [
            f"At {best['place']}, patching {counted(best['rank'], 'dimension')} makes the intended answer the likelier in "
            f"{estimate(best, 'accuracy', is_share=True)} of {counted(best['n_test'], 'test pair')}, against "
            f"{percent(best['unpatched_accuracy'])} unpatched, and adds {estimate(best, 'log_odds')} to its log-odds."
        ]
        caution = "no control task was run, and a search can make a model say nearly anything"
        if best["control_odds"] is not None:
            evidence.append(
                f"The same search for arbitrary tokens adds {shown(best['control_odds'])}."
            )
            caution = "a search can build a path that the model does not use, which only the audit of a patch through it can show"
        caution += f"; this is the best of {len(rows):,} searches, chosen on the test" * (
            len(rows) > 1
        )
        works = (best["log_odds_low"] or 0) > max(0, best["control_high"] or 0)
        answer = (
            "The search finds a subspace that moves the answer."
            if works
            else "The search does not clearly beat its control, or no patch."
        )
        yield Finding(name, answer, "yes" if works else "no", evidence, caution, "#searches")


def methods(results: Results) -> Iterator[str]:
    probes = stated(results, "probes")
    for (probe,) in results.query("SELECT DISTINCT probe FROM interchanges ORDER BY ALL").rows:
        keys = probes[probe]
        steps, size, rate = (keys[name] for name in ("steps", "batch_size", "learning_rate"))
        repeated = (
            ", and repeated the search with an arbitrary token for each answer" * keys["control"]
        )
        yield f"We trained {probe} by distributed alignment search, for {steps} steps of {size} training pairs with Adam at {rate}{repeated}."
