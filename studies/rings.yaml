# Months and weekdays lie on rings in GPT-2 (Engels et al. 2024). Other ordered words do not.
studyc: 1
name: rings
question: Do months and weekdays lie on rings, where other ordered words do not?

models:
  gpt2: {source: openai-community/gpt2, layers: [7]}
  pythia: {source: EleutherAI/pythia-160m, layers: [4]}

tasks:
  months:
    examples:
      grid:
        opening: &openings [We talked about, She was thinking of, He wrote down, The answer was,
          They asked me about, My favourite is, It all began with, Nobody remembered,
          The next one is, I had forgotten about, The note just said, Let us begin with]
        month: &months [January, February, March, April, May, June, July, August, September,
          October, November, December]
    prompt: "{opening} {month}"
    concepts:
      month: {order: *months}
      shuffled_month:                   # the same activations, in an order that means nothing
        value: month
        tags: [control]
        order: [April, December, July, February, October, June, January, September, March,
          November, May, August]
  weekdays:
    examples:
      grid:
        opening: *openings
        weekday: &weekdays [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
    prompt: "{opening} {weekday}"
    concepts:
      weekday: {order: *weekdays}
  counting:
    examples:
      grid:
        opening: *openings
        number: &numbers [one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve]
    prompt: "{opening} {number}"
    concepts:
      number: {order: *numbers}
  years:
    examples:
      grid: {opening: *openings, year: 1990..2001}
    prompt: "{opening} {year}"
    concepts: {year: }

probes:
  geometry: {type: centroid, claims: [shape], diagnostics: false}

thresholds: {min_examples_per_value: 12}    # so that the published rules give their verdicts too

expect:
  months and weekdays lie on rings: |
    SELECT bool_and(strict_shape = 'circle'),
      string_agg('A ' || strict_shape || ' of ' || concept || 's.', ' ' ORDER BY cell)
    FROM verdicts WHERE model = 'gpt2' AND concept IN ('month', 'weekday')
