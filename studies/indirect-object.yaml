# After Wang et al. 2022, with words of its own.
studyc: 1
name: indirect-object
question: Which heads of GPT-2 decide who gets the gift?

models:
  gpt2: {source: openai-community/gpt2, bos: true}

tasks:
  giving:
    examples:
      grid:
        giver: &names [Alice, Peter, Laura, David, Emma, Frank, Helen, George, Sarah, Victor]
        taker: *names
        place: [library, harbour, museum, market]
        gift: [ticket, basket, letter]
        giver_leads: [true, false]
      where: giver != taker
      sample: 64
      columns:
        first: giver if giver_leads else taker
        second: taker if giver_leads else giver
        subject: giver
    prompt: "While {first} and {second} waited at the {place}, {subject} handed the {gift} to"
    answer: taker if subject == giver else giver
    foil: subject
    unit: none
    counterfactuals:
      swapped: {set: {subject: taker}}    # the other one hands it over

probes:
  guess: {type: lens}

interventions:
  by_head: {type: patch, from: swapped, sites: [heads], at: all}
  by_token: {type: patch, from: swapped, sites: [residual], at: each}
  writers: {type: patch, from: swapped, sites: [heads], path: direct}

expect:
  5.5, 8.6, 8.10 and 9.9 are among the six that help most, and 10.7 and 11.10 hinder most: |
    WITH heads AS (SELECT layer || '.' || site[6:] AS head, fraction
      FROM intervention_effects WHERE intervention = 'by_head')
    SELECT arg_max(head, fraction, 6) @> ['5.5', '8.6', '8.10', '9.9']
        AND arg_min(head, fraction, 2) @> ['10.7', '11.10'],
      array_to_string(arg_max(head, fraction, 4), ', ') || ' help most; '
        || array_to_string(arg_min(head, fraction, 2), ' and ') || ' hinder most'
    FROM heads
