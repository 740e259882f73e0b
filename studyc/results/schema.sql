-- Comments become those of the database, as comments.py describes.
--
-- These tables hold every run. Each has a view of its name in the main schema, which shows one run
-- and spells out `cell` and `trained_probe`. A new column goes last, as its migration adds it.

CREATE SCHEMA history;

-- The version of this database's format.
CREATE TABLE format (
    format_version INTEGER, -- Rises with every change that needs a migration.
    views_digest VARCHAR -- Tells studyc whether the views are its own version's.
);

-- Every run on this folder, completed or not.
CREATE TABLE runs (
    run_id INTEGER, -- Numbers the runs from 1.
    name VARCHAR, -- The study's name.
    status VARCHAR, -- completed; partial, where a step failed and the rest is loaded; failed or interrupted.
    started_at TIMESTAMP, -- In UTC.
    finished_at TIMESTAMP, -- In UTC.
    study_text VARCHAR, -- The study file as written.
    study JSON, -- The study with its includes and every default filled in.
    versions JSON, -- Of studyc, Python and the libraries that compute.
    device VARCHAR, -- Where models ran: cpu, cuda or mps.
    dtype VARCHAR, -- The precision in which models ran.
    steps_computed INTEGER, -- Steps that this run computed.
    steps_cached INTEGER, -- Steps that it found in the cache.
    models_loaded INTEGER, -- How often it loaded a model's weights.
    error VARCHAR -- What went wrong in a partial or failed run.
);

-- The key of each cell: the unit that gets verdicts or scores.
CREATE TABLE history.cells (
    run_id INTEGER,
    cell INTEGER, -- Numbers the cells within a run; join on it.
    model VARCHAR, -- The model's name in the study; NAME@REVISION in a sweep.
    task VARCHAR, -- The task's name.
    prompt VARCHAR, -- The prompt variant's name, or default.
    read_at VARCHAR, -- The position read, or stored for activations from a file or a random code.
    layer INTEGER, -- The block that is read, from 0; -1 for the embeddings.
    setting VARCHAR, -- raw, answer or norm.
    probe VARCHAR, -- The probe's name.
    concept VARCHAR, -- The concept's name.
    site VARCHAR -- What is read in that block: residual, embeddings, attention, mlp, neurons, head:N, query:N, key:N or value:N.
);

-- Each claim that the study tests, with its verdict. The terminal and the report read this table.
CREATE TABLE history.findings (
    run_id INTEGER,
    finding VARCHAR, -- An id made of the study's own names, which stays the same between runs.
    analysis VARCHAR, -- The name of the probe or intervention.
    type VARCHAR, -- Its type.
    model VARCHAR,
    task VARCHAR,
    concept VARCHAR,
    claim VARCHAR, -- decodable, shape, owned, used, transfers, beats_text, detects, false_alarms, effect or faithful; or what a description is of.
    verdict VARCHAR, -- yes, no, or inconclusive where the data cannot tell. NULL for a description.
    measure VARCHAR, -- What the estimate is of, such as accuracy.
    estimate DOUBLE, -- The size of what is claimed.
    low DOUBLE, -- The lower end of its 95% interval over units; NULL for a measure that has none.
    high DOUBLE, -- The upper end.
    baseline DOUBLE, -- The figure of the strongest baseline or control that it had to beat.
    baseline_name VARCHAR, -- What that is.
    layer INTEGER, -- The block that the estimate is from; NULL for several together.
    site VARCHAR,
    position VARCHAR, -- Where in the prompt it is from.
    n_tried INTEGER, -- The places among which that one was chosen.
    n_units INTEGER, -- The independent units that the estimate is over.
    caution VARCHAR, -- What to read the finding with.
    reason VARCHAR, -- Why the verdict is not yes.
    prompt VARCHAR,
    read_at VARCHAR,
    setting VARCHAR,
    through VARCHAR, -- The probe that an intervention goes through.
    test_task VARCHAR, -- The task that a probe is to transfer to.
    qualifier VARCHAR, -- What else tells it from the analysis's other findings: a measure, or the roles that an edit changes.
    widths VARCHAR, -- The chosen widths of a TPR probe, or rank of a subspace.
    scale DOUBLE, -- The chosen scale of a steering.
    best_cell INTEGER, -- The cell that the estimate is from, where the analysis has cells.
    source_layer INTEGER, -- The chosen layer of a subspace that was fitted once.
    pool VARCHAR -- How a probe of every token pools their scores.
);

-- The variants of the study that `vary` and `--robust` ask for.
CREATE TABLE history.variants (
    run_id INTEGER,
    variant INTEGER, -- Its number, from 1.
    key VARCHAR, -- The keys that it changes, with commas between them.
    value VARCHAR, -- Their values.
    name VARCHAR, -- Each key with its value.
    choices VARCHAR[], -- The same as a list.
    is_stated BOOLEAN, -- Whether it is of `vary`, and not of `--robust`.
    error VARCHAR -- Why some or all of its results are missing.
);

-- Each finding in each variant. A yes or a description is judged at the place that the study found, and any other at the variant's own best.
CREATE TABLE history.robustness (
    run_id INTEGER,
    finding VARCHAR, -- As in findings.
    variant INTEGER, -- As in variants.
    key VARCHAR, -- As in variants.
    value VARCHAR, -- As in variants.
    verdict VARCHAR, -- The variant's verdict there.
    estimate DOUBLE, -- Its estimate there.
    low DOUBLE, -- The lower end of its 95% interval over units.
    high DOUBLE, -- The upper end.
    agrees BOOLEAN, -- A yes stays a yes of the same sign, or vanishes in an untrained twin; any other verdict becomes no yes. NULL where the variant says nothing of the finding.
    measure VARCHAR, -- What the estimate is of.
    reason VARCHAR, -- Why the variant does not show the same claim.
    is_control BOOLEAN, -- Whether the variant is the untrained twin of the finding's model.
    is_affected BOOLEAN, -- Whether the variant changes any of the finding's evidence.
    is_at_place BOOLEAN, -- Whether the verdict is at the study's place. The variant may lack that place.
    moved BOOLEAN, -- Whether the variant's own best place is another.
    best_verdict VARCHAR, -- The verdict that the variant gives as a study of its own.
    best_estimate DOUBLE, -- The estimate of that finding.
    best_layer INTEGER, -- Its layer.
    best_site VARCHAR, -- Its site.
    best_position VARCHAR -- Its position.
);

-- Up to 1,000 significant sites of each sweep with a yes, or edges of its circuit, in each variant that affects it and is no control.
CREATE TABLE history.robust_sites (
    run_id INTEGER,
    finding VARCHAR, -- As in findings.
    variant INTEGER, -- As in variants.
    layer INTEGER, -- NULL for an edge.
    site VARCHAR, -- A site, or an edge's source and target.
    position VARCHAR, -- Where in the prompt.
    written_estimate DOUBLE, -- Its effect or score in the study as written.
    holds BOOLEAN -- Whether it is significant in the variant too, with the same sign.
);

-- What the study's `expect` says of its results.
CREATE TABLE history.expectations (
    run_id INTEGER,
    name VARCHAR, -- Its key under `expect`.
    holds BOOLEAN, -- Whether the query gives rows, and its first column is true in all.
    in_advance BOOLEAN, -- Whether the query was in the study when its result was first computed in this folder.
    observed VARCHAR, -- The query's other columns, as text.
    reason VARCHAR, -- Why it does not hold.
    query VARCHAR -- The query.
);

-- The models, resolved.
CREATE TABLE history.models (
    run_id INTEGER,
    model VARCHAR,
    source VARCHAR, -- The hub name, folder or file.
    revision VARCHAR, -- The commit on the hub, or a digest of the local files.
    dtype VARCHAR,
    n_layers INTEGER, -- Blocks in the model.
    width INTEGER, -- The size of the residual stream.
    layers INTEGER[], -- The layers that the study lists.
    untrained BOOLEAN -- Whether its weights were drawn from the seed.
);

-- The concepts of each task.
CREATE TABLE history.concepts (
    run_id INTEGER,
    task VARCHAR,
    concept VARCHAR,
    definition VARCHAR, -- The expression or column, or a joint concept's parts, or the roles.
    kind VARCHAR, -- categorical, continuous, joint, structured or vector.
    related VARCHAR[], -- The concepts removed to test ownership.
    tags VARCHAR[], -- The concept's tags.
    ordered BOOLEAN, -- Whether its values have an order, which a shape needs.
    n_values INTEGER, -- Distinct values, or fillers, among all examples.
    n_empty INTEGER, -- Examples that have no value.
    unit VARCHAR, -- The column whose rows are not independent, stated or inferred; NULL where each example is a unit.
    n_units INTEGER -- Units among all examples that have a value.
);

-- The thresholds in force for each task.
CREATE TABLE history.thresholds (
    run_id INTEGER,
    task VARCHAR,
    threshold VARCHAR, -- Its name in the study file.
    value JSON -- A number, or a list of them.
);

-- The values of each concept that a cell reads.
CREATE TABLE history.concept_values (
    run_id INTEGER,
    task VARCHAR,
    concept VARCHAR,
    value VARCHAR, -- The value, as written.
    position DOUBLE, -- Its place on the concept's axis; NULL for text without an order.
    n_examples INTEGER -- Examples with this value, kept or not.
);

-- Each example as each model answered it.
CREATE TABLE history.examples (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    example INTEGER, -- The row in the task's source, from 0, before where and sample.
    columns JSON, -- That row's columns, or under `store: used` those that the study reads.
    text VARCHAR, -- The filled prompt, before any chat template.
    answer VARCHAR, -- The expected answer; a JSON list where any of several is correct.
    predicted VARCHAR, -- What greedy decoding writes, up to its first wrong token; NULL where there is a foil. Under `generate` it is the whole output.
    correct BOOLEAN, -- Whether that matches the answer, or the answer is likelier than the foil.
    eligible BOOLEAN, -- Whether it passes single_token.
    kept BOOLEAN, -- Whether it also passes keep, and so enters the cells.
    split VARCHAR, -- Its part in the task's split, at the first read_at or stored layer. A concept in concept_splits uses its own.
    foil VARCHAR, -- The wrong answer to compare with; a JSON list where there are several.
    logit_difference DOUBLE -- The answer's log-probability less the foil's.
);

-- Each counterfactual of each task, with one pair in the task's first prompt to show it by.
CREATE TABLE history.counterfactuals (
    run_id INTEGER,
    task VARCHAR,
    counterfactual VARCHAR, -- Its name in the study file.
    n_pairs INTEGER, -- Examples that have one, kept or not.
    n_same_answer INTEGER, -- Those whose answer it leaves as it was.
    text VARCHAR, -- The prompt of the first such example.
    answer VARCHAR, -- Its answer; a JSON list where any of several is correct.
    counterfactual_text VARCHAR, -- Its counterfactual's prompt.
    counterfactual_answer VARCHAR -- The answer to that.
);

-- The part that each example is in, kept or not. Streams are not listed.
CREATE TABLE history.splits (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER, -- NULL but for stored activations, whose repeats can differ by layer.
    example INTEGER,
    split VARCHAR, -- train, validation or test.
    site VARCHAR -- NULL where the layer is.
);

-- The split of each concept whose unit calls for one of its own. Its probes use this, and not splits.
CREATE TABLE history.concept_splits (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER, -- NULL but for stored activations, whose repeats can differ by layer.
    concept VARCHAR, -- (the answer) for the split of analyses that read no concept, such as a search.
    example INTEGER,
    split VARCHAR, -- train, validation or test.
    site VARCHAR -- NULL where the layer is.
);

-- The first example of each prompt, as each model's tokens.
CREATE TABLE history.token_samples (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    prompt_tokens VARCHAR[], -- With the start token and chat template, if any.
    answer_tokens VARCHAR[] -- In the likelier spelling.
);

-- What the unchanged model generates for each example of a task that has `generate`.
CREATE TABLE history.outputs (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    example INTEGER,
    sample INTEGER, -- From 0. Activations, concepts and `keep` go by the first.
    output VARCHAR, -- The text, without its end token, and cut before any `stop`.
    n_tokens INTEGER, -- Those that were generated, with the end token.
    correct BOOLEAN, -- Whether it has the answer, before any foil.
    measures JSON -- Its score under each of the task's measures.
);

-- Examples as each model's tokens. They are drawn at random, up to 50,000 tokens for each prompt.
CREATE TABLE history.example_tokens (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    example INTEGER,
    tokens VARCHAR[], -- With the start token and chat template, if any.
    read_spans JSON -- For each read_at, the first token that is read and the one after the last, counted from 0.
);

-- How each capture and grading was run, in this run or the one that cached it.
CREATE TABLE history.passes (
    run_id INTEGER,
    step VARCHAR, -- The kind of step.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    path VARCHAR, -- How the model was run: packed as prefix trees, resumed at the edit, plain in padded batches, or a single prompt at a time.
    device VARCHAR,
    site VARCHAR
);

-- What the run found worth a warning.
CREATE TABLE history.warnings (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    message VARCHAR, -- The cause.
    hint VARCHAR -- The fix.
);

-- The time of each batch of steps that was computed.
CREATE TABLE history.timings (
    run_id INTEGER,
    step VARCHAR, -- The kind of step. The first to use a model includes loading it.
    subject VARCHAR, -- What the batch was about.
    n_steps INTEGER, -- Steps computed in it.
    seconds DOUBLE -- Wall-clock time.
);
