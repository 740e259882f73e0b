-- Each probe that was trained: a cell at one point of its sweep.
CREATE TABLE history.trained_probes (
    run_id INTEGER,
    trained_probe INTEGER, -- Numbers the trained probes within a run; join on it.
    cell INTEGER,
    type VARCHAR, -- linear, tpr, mlp or distance.
    role_dim INTEGER, -- The width of a role's embedding, in a bilinear probe.
    row_dim INTEGER, -- The width of a row's embedding, in a trilinear probe.
    column_dim INTEGER, -- The width of a column's embedding, in a trilinear probe.
    filler_dim INTEGER, -- The width of a filler's embedding.
    pool VARCHAR -- How a probe of every token pools their scores: mean, max, attention or window:N.
);

-- Each trained probe on held-out examples, declined ones included.
CREATE TABLE history.scores (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR, -- The task that it is scored on: its own, or one of test_on.
    n_parameters BIGINT, -- Trained numbers.
    n_train BIGINT, -- Examples, or positions of a stream, that it was trained on.
    n_test BIGINT, -- Those that it is scored on.
    accuracy DOUBLE, -- The share that it reads correctly, averaged over roles.
    majority_accuracy DOUBLE, -- That of predicting each role's most frequent filler in training.
    control_accuracy DOUBLE, -- That of the same probe when the labels of every part are shuffled, or on the control task.
    r2 DOUBLE, -- The share of a continuous concept's variance that it explains.
    control_r2 DOUBLE, -- The same with shuffled values.
    n_repeats BIGINT, -- Test examples whose activation training or validation had. They are left out, unless the split is given.
    accuracy_with_repeats DOUBLE, -- Accuracy with those put back, as a split by sequence alone gives it.
    converged BOOLEAN, -- Validation stopped improving before the steps ran out. NULL in closed form.
    weights VARCHAR,
    reason VARCHAR, -- Why there is no score, or what to read it with.
    n_test_units INTEGER, -- Independent units among the test examples.
    accuracy_low DOUBLE, -- The lower end of the 95% interval of accuracy, over units.
    accuracy_high DOUBLE, -- Its upper end.
    r2_low DOUBLE, -- The lower end of the 95% interval of r2, over units.
    r2_high DOUBLE, -- Its upper end.
    balanced_accuracy DOUBLE, -- The mean over the test's values of the share that it reads correctly.
    balanced_accuracy_low DOUBLE, -- The lower end of the 95% interval of balanced_accuracy, over units.
    balanced_accuracy_high DOUBLE, -- Its upper end.
    auroc DOUBLE, -- The area under the ROC curve; of more than two values, the mean of each against the rest.
    auroc_low DOUBLE, -- The lower end of the 95% interval of auroc, over units.
    auroc_high DOUBLE, -- Its upper end.
    lookup_accuracy DOUBLE, -- That of giving each word, or each value of the control's column, its most frequent label in training.
    selectivity DOUBLE, -- accuracy less control_accuracy, where the control is a control task.
    selectivity_low DOUBLE, -- The lower end of the 95% interval of selectivity, over units.
    selectivity_high DOUBLE, -- Its upper end.
    codelength DOUBLE, -- Bits to send the training labels with the online code.
    compression DOUBLE, -- The uniform code's length over that.
    uuas DOUBLE, -- The share of the parse trees' edges that a distance probe finds, without punctuation.
    uuas_low DOUBLE, -- The lower end of the 95% interval of uuas, over units.
    uuas_high DOUBLE, -- Its upper end.
    neighbour_uuas DOUBLE, -- That of joining each word to the next.
    spearman DOUBLE, -- The rank correlation of its distances with the trees', in sentences of 5 to 50 words.
    spearman_low DOUBLE, -- The lower end of the 95% interval of spearman, over units.
    spearman_high DOUBLE, -- Its upper end.
    n_folds INTEGER, -- Folds of the cross-validation over all examples; NULL without one.
    cv_accuracy DOUBLE, -- The accuracy over those folds.
    cv_accuracy_low DOUBLE, -- The lower end of the 95% interval of cv_accuracy, over units.
    cv_accuracy_high DOUBLE, -- Its upper end.
    cv_r2 DOUBLE, -- R² over those folds.
    cv_r2_low DOUBLE, -- The lower end of the 95% interval of cv_r2, over units.
    cv_r2_high DOUBLE, -- Its upper end.
    n_met_units INTEGER, -- Under test_on: the tested units that training or validation had too.
    n_unmet INTEGER, -- Test examples of the other units.
    unmet_accuracy DOUBLE, -- The accuracy on those alone.
    unmet_accuracy_low DOUBLE, -- The lower end of the 95% interval of unmet_accuracy, over units.
    unmet_accuracy_high DOUBLE, -- Its upper end.
    unmet_auroc DOUBLE, -- The AUROC on those alone.
    unmet_auroc_low DOUBLE, -- The lower end of the 95% interval of unmet_auroc, over units.
    unmet_auroc_high DOUBLE, -- Its upper end.
    unmet_r2 DOUBLE, -- R² on those alone.
    unmet_r2_low DOUBLE, -- The lower end of the 95% interval of unmet_r2, over units.
    unmet_r2_high DOUBLE, -- Its upper end.
    text_accuracy DOUBLE, -- The accuracy of the strongest baseline that sees only the text: its words, the token that is read, or its length.
    text_r2 DOUBLE, -- The same for R².
    text_auroc DOUBLE, -- The same for the AUROC, of a concept with two values.
    positive VARCHAR, -- The second of two values, which raises an alarm.
    threshold DOUBLE, -- A score above this is an alarm. It is set on some negative units of the probe's own test part.
    promised_rate DOUBLE, -- With 95% confidence, at most this share of such units have a false alarm: the target, or with too few units a higher rate.
    n_calibration_units INTEGER, -- The units that the threshold is set on.
    recall DOUBLE, -- The share of positive examples with an alarm, outside those units.
    recall_low DOUBLE, -- The lower end of the 95% interval of recall, over units.
    recall_high DOUBLE, -- Its upper end.
    false_positive_rate DOUBLE, -- The share of negative examples with an alarm, outside those units.
    false_positive_rate_low DOUBLE, -- The lower end of the 95% interval of false_positive_rate, over units.
    false_positive_rate_high DOUBLE -- Its upper end.
);

-- A monitor and the strongest text baseline, each at its own threshold, on all lengths and by length.
CREATE TABLE history.alarm_rates (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    scorer VARCHAR, -- probe or text.
    min_tokens INTEGER, -- The examples have at least so many tokens; NULL for all lengths.
    max_tokens INTEGER, -- And at most so many.
    n_positives INTEGER, -- Positive examples.
    n_negatives INTEGER, -- Negative examples.
    recall DOUBLE, -- The share of the positive ones with an alarm.
    recall_low DOUBLE, -- The lower end of the 95% interval of recall, over units.
    recall_high DOUBLE, -- Its upper end.
    false_positive_rate DOUBLE, -- The share of the negative ones with an alarm.
    false_positive_rate_low DOUBLE, -- The lower end of the 95% interval of false_positive_rate, over units.
    false_positive_rate_high DOUBLE -- Its upper end.
);

-- Points of the ROC curve of a monitor and of the strongest text baseline.
CREATE TABLE history.roc_curves (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    scorer VARCHAR, -- probe or text.
    false_positive_rate DOUBLE, -- At some threshold, on the test examples.
    recall DOUBLE -- At the same.
);

-- Each token's score in a few test examples, under the fit that validation chose: the highest and the lowest positives, and the highest negatives.
CREATE TABLE history.token_scores (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    example INTEGER,
    position INTEGER, -- The token's place in the prompt, from 0.
    token VARCHAR, -- Its text.
    score DOUBLE, -- The probe's log-odds of the second value, at this token alone.
    weight DOUBLE -- Its weight in the example's score. An example's weights sum to 1.
);

-- How each probe's training went.
CREATE TABLE history.trainings (
    run_id INTEGER,
    trained_probe INTEGER,
    n_train BIGINT,
    n_steps INTEGER, -- Steps of descent.
    best_step INTEGER, -- The step whose weights are kept.
    validation_loss DOUBLE, -- Their cross-entropy; a regression's squared error (a vector's over each coordinate's variance); a mean difference's error rate.
    converged BOOLEAN,
    penalty DOUBLE, -- The one that a ridge or logistic regression chose; of several roles, the first's.
    mean_norm DOUBLE -- The mean length of a training activation: the unit of relative scales.
);

-- The scores of a structured concept, by role.
CREATE TABLE history.role_scores (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    role VARCHAR, -- The role's name; NULL for a concept without roles.
    role_row INTEGER, -- Its row in the grid of roles, from 0. A plain list is one row.
    role_column INTEGER, -- Its column, from 0.
    accuracy DOUBLE, -- The share of this role's fillers that it reads correctly.
    majority_accuracy DOUBLE, -- That of predicting the role's most frequent filler in training.
    role_r2 DOUBLE, -- The share of this coordinate's variance that it explains, for a vector.
    role_r2_low DOUBLE, -- The lower end of the 95% interval of role_r2, over units.
    role_r2_high DOUBLE -- Its upper end.
);

-- What a probe that has `predictions` reads from each test example. If none has it, each lists the fit that validation chose, where that takes at most 20,000 rows.
CREATE TABLE history.predictions (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    example INTEGER,
    role VARCHAR,
    value VARCHAR, -- The true value, as written.
    predicted VARCHAR, -- The value that the probe reads.
    correct BOOLEAN, -- Whether they agree.
    number DOUBLE, -- A continuous concept's true value.
    predicted_number DOUBLE, -- What the regression gives.
    margin DOUBLE, -- The true value's logit less the largest other one. It is negative where the probe is wrong.
    score DOUBLE -- Of a concept with two values, the second one's logit less the first one's.
);

-- A linear probe's accuracy when its weights are cut to a lower rank.
CREATE TABLE history.truncations (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    rank INTEGER, -- One of svd_ranks, or the weights' full rank if that is less.
    n_parameters BIGINT, -- The rank times the sum of the width and the outputs, and any bias.
    accuracy DOUBLE -- The share that the cut weights read correctly, averaged over roles.
);

-- A TPR probe's effective linear directions against those of its compare_to.
CREATE TABLE history.effective_cosines (
    run_id INTEGER,
    trained_probe INTEGER,
    role VARCHAR,
    role_row INTEGER,
    role_column INTEGER,
    filler VARCHAR, -- The filler, as written.
    cosine DOUBLE -- After each is centred over the role's fillers.
);

-- How much of the similarity of roles on a grid their distance explains.
CREATE TABLE history.gap_fits (
    run_id INTEGER,
    trained_probe INTEGER,
    gap_r2 DOUBLE, -- The share of the variance of pairs' cosines that gap_similarities explains.
    chance_r2 DOUBLE -- Its expectation if the cosines were shuffled among the pairs.
);

-- GapSim: the similarity of roles' embeddings, by how far apart they lie on the grid.
CREATE TABLE history.gap_similarities (
    run_id INTEGER,
    trained_probe INTEGER,
    row_gap INTEGER, -- The difference of two roles' rows.
    column_gap INTEGER, -- That of their columns.
    n_pairs INTEGER, -- Pairs that far apart.
    cosine DOUBLE -- Their mean cosine.
);

-- Where on the grid the roles with the most similar embeddings lie.
CREATE TABLE history.neighbours (
    run_id INTEGER,
    trained_probe INTEGER,
    relation VARCHAR, -- adjacent; else row, column or diagonal; else unrelated.
    share DOUBLE, -- Its share of the nearest roles, each role having as many as it is adjacent to.
    chance_share DOUBLE -- Its share among roles drawn at random.
);

-- The Isomap of a TPR probe's roles, without any that cannot hold every filler.
CREATE TABLE history.role_maps (
    run_id INTEGER,
    trained_probe INTEGER,
    role VARCHAR,
    role_row INTEGER,
    role_column INTEGER,
    x DOUBLE, -- The first coordinate.
    y DOUBLE, -- The second, if there is one.
    z DOUBLE -- The third, if there is one.
);

-- The principal components of a TPR probe's fillers.
CREATE TABLE history.filler_maps (
    run_id INTEGER,
    trained_probe INTEGER,
    filler VARCHAR,
    x DOUBLE, -- The first component.
    y DOUBLE, -- The second, if there is one.
    z DOUBLE -- The third, if there is one.
);

-- One test example's binding matrix, unbound by each role, in its principal components.
CREATE TABLE history.bindings (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    example INTEGER, -- The row in the task's source; in a stream, the position, from 1.
    role VARCHAR,
    role_row INTEGER,
    role_column INTEGER,
    value VARCHAR, -- The role's true filler.
    predicted VARCHAR, -- The filler that the probe reads.
    correct BOOLEAN, -- Whether they agree.
    x DOUBLE, -- The first component.
    y DOUBLE, -- The second, if there is one.
    z DOUBLE -- The third, if there is one.
);

-- The cosines within each of a TPR probe's embeddings that has at most 32 items.
CREATE TABLE history.grams (
    run_id INTEGER,
    trained_probe INTEGER,
    embedding VARCHAR, -- role, row, column or filler.
    first INTEGER, -- One item, from 0.
    second INTEGER, -- The other.
    cosine DOUBLE -- Their cosine.
);

-- The spectrum of each of a TPR probe's embeddings.
CREATE TABLE history.singular_values (
    run_id INTEGER,
    trained_probe INTEGER,
    embedding VARCHAR,
    direction INTEGER,
    singular_value DOUBLE, -- Of the embedding as trained.
    of_unit_rows DOUBLE -- With each item scaled to length 1; all are 1 if the items are orthogonal.
);

-- How often each value of a concept with one role is read as each.
CREATE TABLE history.confusions (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    value VARCHAR, -- The true value, as written.
    predicted VARCHAR, -- The value that the probe reads.
    value_order INTEGER, -- Sorts the true values.
    predicted_order INTEGER, -- Sorts the predicted ones.
    n_examples INTEGER -- Test examples.
);

-- Paired differences between probes of one task and concept. Of more than 30, each is compared with the one that validation chose for its probe, and those with each other.
CREATE TABLE history.score_differences (
    run_id INTEGER,
    trained_probe INTEGER,
    other INTEGER, -- The trained_probe that it is compared with. Each pair stands in both orders.
    score VARCHAR, -- accuracy, r2 or uuas.
    difference DOUBLE, -- Its score less the other's, on the test examples that both have.
    difference_low DOUBLE, -- The lower end of its 95% interval over units, not corrected for the number of pairs.
    difference_high DOUBLE, -- The upper end.
    n_examples INTEGER -- Those examples.
);

-- The true and the predicted edges of a few test sentences of a distance probe.
CREATE TABLE history.parses (
    run_id INTEGER,
    trained_probe INTEGER,
    test_task VARCHAR,
    example INTEGER, -- The row of the sentence's first word.
    words VARCHAR[], -- The sentence.
    first_word INTEGER, -- The edge's earlier end, from 1.
    second_word INTEGER, -- Its later end.
    is_true BOOLEAN, -- Whether the treebank has it.
    is_predicted BOOLEAN -- Whether the probe's minimum spanning tree has it.
);

-- A trained probe's score on each model of `test_on_models`, on the test units that training has not seen.
CREATE TABLE history.model_transfers (
    run_id INTEGER,
    trained_probe INTEGER,
    test_model VARCHAR, -- The model whose activations it is given.
    measure VARCHAR, -- What the score is, as in findings.
    score DOUBLE, -- On the test examples that this model keeps.
    low DOUBLE, -- The lower end of its 95% interval over units.
    high DOUBLE, -- The upper end.
    baseline DOUBLE, -- The score of the strongest baseline.
    n_units INTEGER, -- The independent units that were scored.
    reason VARCHAR -- Why there is no score.
);
