# The method of Arditi et al. 2024, on a harmless behaviour and with requests of its own.
studyc: 1
name: code-direction
question: Does one direction decide whether SmolLM2 replies with code?

models:
  smol: {source: HuggingFaceTB/SmolLM2-135M-Instruct}

tasks:
  requests:
    examples:
      grid:
        number: 0..47
        wants_code: [false, true]
      columns:
        request: >-
          'Write a Python function that ' + jobs[number] if wants_code
          else 'Write a short paragraph that describes ' + sights[number]
    constants:
      jobs: [reverses a string, adds two numbers, sorts a list, counts the vowels in a word,
        finds the largest number, checks for a prime, removes duplicates, merges two lists,
        computes a factorial, flattens a nested list, capitalises a name, reads a file,
        averages some numbers, swaps two values, tests for a palindrome, doubles each item,
        splits a sentence, converts miles to kilometres, finds the median, squares a number,
        counts the lines of a text, rounds a price, joins some words, shuffles a deck,
        transposes a matrix, sums the digits, parses a date, strips punctuation,
        finds a common divisor, rotates a list, drops empty strings, inverts a dictionary,
        pads a number, picks the shortest word, multiplies two vectors, tests for a leap year,
        lists the even numbers, encodes a message, measures a distance, compares two versions,
        rolls a die, formats a phone number, chunks a list, validates a password,
        counts down from ten, finds a missing number, renames a file, computes a percentage]
      sights: [a quiet harbour, a winter morning, an old library, a busy market, a mountain lake,
        a thunderstorm, a village bakery, a desert at night, a railway station, a rose garden,
        a fishing boat, an autumn forest, a birthday party, a ruined castle, a city at dawn,
        a sleeping cat, a coral reef, a country road, a street musician, a snowy field,
        a family dinner, a lighthouse, a school playground, a river in flood, an apple orchard,
        a crowded beach, a small museum, a camp fire, a wedding, a foggy valley, a horse race,
        an empty theatre, a waterfall, a corner shop, a summer picnic, a volcano, a barn owl,
        a rainy afternoon, a windmill, a jungle path, a hotel lobby, a frozen pond, a carnival,
        a tea ceremony, a meadow in spring, a night sky, a stone bridge, a farmhouse kitchen]
    messages: [{role: user, content: "{request}."}]
    generate: {tokens: 24}
    measures:
      has_code: "matches(output, '```|def |import ')"
    unit: number
    split: {validation: 0.2, test: 0.5}
    concepts: {wants_code: }

probes:
  means: {type: linear, fit: mean_difference, layers: [12, 18, 24]}

interventions:
  add: {type: steer, toward: true, layers: [12, 18, 24], scales: [1], at: all, where: not wants_code}
  # One layer's direction is projected out of the whole residual stream. Validation chooses which.
  remove: {type: ablate, with: zero, through: {probe: means}, sites: [embeddings, residual],
    together: true, at: all, where: wants_code}

expect:
  adding the direction brings code, and removing it takes code away: |
    SELECT count(*) FILTER (verdict = 'yes' AND (estimate > 0) = (analysis = 'add')) = 2,
      string_agg(printf('%s takes code from %.0f%% of replies to %.0f%%',
        if(analysis = 'add', 'Adding it', 'removing it'), 100 * e.baseline, 100 * value), ', and ' ORDER BY analysis)
    FROM intervention_effects e JOIN findings f ON intervention = analysis AND e.measure = f.measure
      AND e.layer IS NOT DISTINCT FROM f.layer AND e.source_layer IS NOT DISTINCT FROM f.source_layer
    WHERE e.measure = 'has_code'
