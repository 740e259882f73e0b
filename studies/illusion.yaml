# After Makelov, Lange and Nanda 2023, with words of its own.
studyc: 1
name: illusion
question: Does GPT-2 use a direction, just because patching it changes the answer?

models:
  gpt2: {source: openai-community/gpt2, layers: [8], bos: true}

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
      sample: 400
      columns:
        first: giver if giver_leads else taker
        second: taker if giver_leads else giver
    prompt: "While {first} and {second} waited at the {place}, {giver} handed the {gift} to"
    answer: taker
    foil: giver
    keep: all
    unit: none
    split: {test: 0.2}
    counterfactuals:
      reordered: {differs_in: giver_leads}    # another sentence, with its names in the other order

probes:
  search: {type: das, from: reordered, aim: foil, sites: [residual, neurons], steps: 300}

interventions:
  swap: {type: patch, from: reordered, through: search, sites: [residual, neurons]}

expect:
  the direction among the neurons is an illusion: |
    SELECT bool_or(illusory), printf('From %.2f: %.2f, %.2f and %.2f; ', max(baseline), max(value),
        max(baseline + control_effect) FILTER (control = 'read part'),
        max(baseline + control_effect) FILTER (control = 'whole site'))
      || if(bool_or(illusory), 'flagged', 'not flagged')
    FROM controlled_effects WHERE site = 'neurons'
