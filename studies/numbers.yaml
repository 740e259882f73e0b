# Numbers have the periods 2, 5, 10 and 100 (Kantamneni and Tegmark 2025, on larger models).
# The table strict_harmonics has each period's share of the variance.
studyc: 1
name: numbers
question: Which periods do the numbers 0 to 99 have in GPT-2?

models:
  gpt2: {source: openai-community/gpt2, layers: [4], bos: true}

tasks:
  numbers:
    examples:
      grid: {n: 0..99}                  # one activation each is too few for the published rules
    prompt: "The number {n}"
    concepts: {n: }

probes:
  geometry: {type: centroid, claims: [shape], diagnostics: false}

expect:
  the periods 2, 5, 10 and 100 are there: |
    SELECT count(*) = 4 AND min(variance_share) > 0.02, 'Shares of variance: '
      || string_agg(printf('%.1f%% at %g', 100 * variance_share, period), ', ' ORDER BY period)
    FROM strict_harmonics WHERE round(period, 6) IN (2, 5, 10, 100)
