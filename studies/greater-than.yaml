# After Hanna et al. 2023, with words of its own.
studyc: 1
name: greater-than
question: Which MLPs of GPT-2 know that an event ends after it begins?

models:
  gpt2: {source: openai-community/gpt2, bos: true}

tasks:
  years:
    examples:
      grid:
        event: [siege, voyage, reign, famine, truce, feud, revolt, drought, exile, alliance]
        century: [12, 14, 16, 17]
        start: 2..98
      # GPT-2 writes each other year of these centuries as two pairs of digits.
      where: century * 100 + start not in [1280, 1440]
      sample: 200
    prompt: "The {event} lasted from the year {century}{start:02d} to the year {century}"
    spelling: exact
    answer: "[f'{year:02d}' for year in range(start + 1, 100)]"
    foil: "[f'{year:02d}' for year in range(start + 1)]"
    keep: all
    counterfactuals:
      early: {set: {start: 1}}

interventions:
  by_mlp: {type: patch, from: early, sites: [mlp], measure: probability_difference}

expect:
  the probability difference is within 0.05 of 0.817, and MLPs 8 to 11 matter most: |
    SELECT abs(model - 0.817) < 0.05 AND mlps = [8, 9, 10, 11],
      printf('%.3f; MLPs ', model) || array_to_string(mlps, ', ')
    FROM (SELECT max(baseline) AS model, list_sort(arg_max(layer, abs(effect), 4)) AS mlps
      FROM intervention_effects WHERE site = 'mlp')
