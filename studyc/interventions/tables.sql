-- What each patch, ablation and steering does to a measure of the answer, at each site and position.
CREATE TABLE history.intervention_effects (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    type VARCHAR, -- patch, ablate, steer, knockout, or a type that a plugin adds.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    counterfactual VARCHAR, -- The one that `from` names.
    probe VARCHAR, -- The probe or the file that `through` names; NULL where the whole site changes.
    concept VARCHAR, -- The concept that this probe was fitted to, or that is steered.
    widths VARCHAR, -- Its widths if it is a TPR probe, or its rank in a sweep.
    site VARCHAR, -- What is changed in the block. Under `together`, a list of each layer and site, or how they were chosen.
    layer INTEGER, -- The block, from 0; -1 for the embeddings, and NULL for several sites together.
    position VARCHAR, -- Where in the prompt, as `at` would spell it.
    scale DOUBLE, -- How far an intervention steers; NULL for a patch or an ablation.
    measure VARCHAR, -- logit_difference, log_probability, probability_difference, accuracy, kl, loss or loss:FIELD. A steering may add target_probability and waypoint_probability.
    n_examples INTEGER, -- Pairs that were tried here.
    baseline DOUBLE, -- The measure's mean without the change. Under `restore`, that is the counterfactual's run.
    value DOUBLE, -- Its mean with the change. Both use the example's own answer and foil.
    effect DOUBLE, -- value minus baseline.
    effect_low DOUBLE, -- The lower end of its 95% interval over units.
    effect_high DOUBLE, -- The upper end.
    fraction DOUBLE, -- Of a patch: the effect, over the change that swapping the whole prompt makes. NULL where that is near zero.
    significant BOOLEAN, -- The effect stands after correcting for everything that this intervention tried.
    caution VARCHAR, -- Why the effect may mislead, or why there is none.
    n_unmatched INTEGER, -- Pairs that lack this position or cannot be matched at it, and are left out.
    unit VARCHAR, -- The column whose rows are taken as one; NULL where each example is a unit.
    n_units INTEGER, -- Independent units. Two examples that are each other's counterfactuals are in one.
    token VARCHAR, -- The text at this position, in the first prompt that has it.
    position_order INTEGER, -- Sorts the positions of one sweep as they stand in the prompt, from 0.
    replacement VARCHAR, -- What is put in: counterfactual, example (under `restore`), model (under `from_model`), mean, zero, resample, or a plugin's operator. A steering goes along a direction, line, ring or curve.
    path VARCHAR, -- total, direct, or what `into` names.
    method VARCHAR, -- exact, or gradient for a first-order estimate that was not computed exactly.
    layout VARCHAR, -- How the model was run, as in passes.path.
    part VARCHAR, -- The examples that were used: test, or all. NULL in a run of database format 6.
    recurs BOOLEAN, -- Where there is a concept: the test part differs by it, at this site, in the way that the training part does.
    source_layer INTEGER, -- Under `through: {probe}`: the layer at which the one subspace was fitted.
    source_model VARCHAR, -- The model that `from_model` names.
    window_size INTEGER, -- How many neighbouring layers change at once, around `layer`. NULL in a run of an earlier database format.
    wrong_way DOUBLE, -- The share of the examples whose own effect has the other sign than the mean effect.
    n_distinct_tokens INTEGER -- How many different texts the prompts have at this position.
);

-- The sites that `together: {top, of}` chose, the best first.
CREATE TABLE history.chosen_sites (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    probe VARCHAR, -- As in intervention_effects.
    concept VARCHAR,
    rank INTEGER, -- From 1. The top K are those up to K.
    layer INTEGER,
    site VARCHAR,
    score DOUBLE -- Outside the test part: the size of an intervention's mean effect, or a probe's validation loss with the other sign.
);

-- The largest first-order estimates of each sweep, beside their exact effects.
CREATE TABLE history.gradient_checks (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    concept VARCHAR,
    widths VARCHAR, -- As in intervention_effects.
    site VARCHAR,
    layer INTEGER,
    position VARCHAR, -- As in intervention_effects.
    measure VARCHAR, -- As in intervention_effects.
    estimate DOUBLE, -- The first-order estimate.
    exact DOUBLE, -- The effect of running the model with the change, which replaces the estimate in intervention_effects.
    probe VARCHAR, -- As in intervention_effects.
    source_layer INTEGER -- As in intervention_effects.
);

-- The effect on each example, of an intervention that has `by_example`. If none has it, each sweep lists the sites with the largest effects, up to 20,000 rows.
CREATE TABLE history.example_effects (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    concept VARCHAR,
    widths VARCHAR, -- As in intervention_effects.
    site VARCHAR,
    layer INTEGER,
    position VARCHAR, -- As in intervention_effects.
    measure VARCHAR, -- As in intervention_effects.
    example INTEGER, -- The row in the task's source, as in examples.
    baseline DOUBLE, -- Its measure without the change.
    effect DOUBLE, -- What the change adds to that.
    probe VARCHAR, -- As in intervention_effects.
    source_layer INTEGER, -- As in intervention_effects.
    first_token INTEGER, -- The first token of the example's prompt that is changed, from 0.
    last_token INTEGER -- The last.
);
