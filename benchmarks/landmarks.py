"""Runs the landmark studies, and writes their rows into docs/landmarks.md and the README."""

import argparse
import re
from pathlib import Path

import studyc
from studyc.core.shipped import examples

ROOT = Path(__file__).parents[1]

# By study: the result, and what was published. The study's own `expect` gives our figures.
LANDMARKS = {
    "rings": (
        "Months and weekdays lie on rings (Engels et al. 2024)",
        "Rings in GPT-2",
    ),
    "numbers": (
        "Numbers have periods (Kantamneni and Tegmark 2025)",
        "2, 5, 10 and 100, in larger models",
    ),
    "parts-of-speech": (
        "Parts of speech, with a control task (Hewitt and Liang 2019)",
        "On other models and data",
    ),
    "parse-trees": (
        "Parse trees are distances (Hewitt and Manning 2019)",
        "On other data",
    ),
    "world-map": (
        "A map of the world (Gurnee and Tegmark 2023)",
        "In larger models",
    ),
    "truth": (
        "Truth is linear, and fails under negation (Marks and Tegmark 2023)",
        "In larger models",
    ),
    "indirect-object": (
        "The heads that find the indirect object (Wang et al. 2022)",
        "Heads 5.5, 8.6, 8.10 and 9.9 help; 10.7 and 11.10 hinder",
    ),
    "greater-than": (
        "Greater-than (Hanna et al. 2023)",
        "Probability difference 0.817; MLPs 8 to 11",
    ),
    "causal-direction": (
        "Which direction is causal (Arora et al. 2024)",
        "Log-odds: DAS 6.65, whole vector 1.97, means 1.83, probe 1.77, PCA 0.97, random 0.01",
    ),
    "illusion": (
        "A subspace can be an illusion (Makelov et al. 2023)",
        "From 3.36: a direction among neurons gives 1.82, its read part 2.92, the whole MLP 3.63",
    ),
    "causal-tracing": (
        "A fact lies in early MLPs at the subject, and late attention at the end (Meng et al. 2022)",
        "In GPT-2 XL",
    ),
    "code-direction": (
        "One direction carries a behaviour (the method of Arditi et al. 2024)",
        "On refusal, in larger models",
    ),
    "task-vector": (
        "A few-shot task is one vector (Hendel et al. 2023)",
        "In larger models",
    ),
    "knows-when-right": (
        "A model knows when it is right (Kadavath et al. 2022)",
        "In larger models",
    ),
    "long-texts": (
        "Mean pooling fails on long texts (Kramár et al. 2026)",
        "On Gemini",
    ),
    "induction": (
        "Induction heads (Olsson et al. 2022)",
        "5.1, 5.5, 6.9, 7.2 and 7.10",
    ),
    "path-patching": (
        "Path patching finds the name movers, and what feeds them (Wang et al. 2022)",
        "9.9 −67%, 9.6 −28%, 10.0 −21%, 10.10 −15%, 11.2 +10%, 11.10 +24%, 10.7 +46%",
    ),
    "edge-circuit": (
        "200 edges do greater-than (Hanna, Pezzelle and Belinkov 2024)",
        "0.6563 by EAP, and 0.7449 by EAP-IG",
    ),
}
_SURVIVAL = """
SELECT count(DISTINCT finding), count(DISTINCT finding) FILTER (NOT agrees AND NOT is_control),
    string_agg(DISTINCT '`' || name || '`', ', ' ORDER BY '`' || name || '`') FILTER (NOT agrees AND NOT is_control),
    count(DISTINCT finding) FILTER (NOT agrees AND is_control)
FROM robustness JOIN variants USING (variant) SEMI JOIN (FROM findings WHERE verdict = 'yes') USING (finding)"""


def rows(name, folder, *, robust):
    """For each table of the pages, by its name."""
    studyc.run(examples()[name], out=folder, robust=robust, report=False)
    observed = (text for (text,) in studyc.sql(folder, "SELECT observed FROM expectations").rows)
    yield "landmarks", (*LANDMARKS[name], "; ".join(observed))
    if robust:
        [(n_found, n_overturned, causes, n_in_twin)] = studyc.sql(folder, _SURVIVAL).rows
        yield "robust", (n_found, n_found - n_overturned, causes or "", n_in_twin)


def write(table, name, cells):
    """Replaces the study's row, and keeps the rows in the landmarks' order."""
    print(name, *cells, sep=" | ", flush=True)
    place = re.compile(rf"(?s)(?<=<!-- {table} -->\n).*?(?=<!-- /{table} -->)")

    def with_row(match):
        header, rule, *lines = match[0].splitlines(keepends=True)
        by_study = {line.split("`")[-2]: line for line in lines}
        by_study[name] = f"| {' | '.join(map(str, cells))} | `{name}` |\n"
        return header + rule + "".join(by_study.get(study, "") for study in LANDMARKS)

    for page in (ROOT / "README.md", ROOT / "docs/landmarks.md"):
        page.write_text(place.sub(with_row, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(LANDMARKS))
    parser.add_argument("--out", type=Path, default=Path("runs"), help="holds a folder for each")
    parser.add_argument("--robust", action="store_true")
    options = parser.parse_args()
    for study in options.studies:
        for table, cells in rows(study, options.out / study, robust=options.robust):
            write(table, study, cells)
