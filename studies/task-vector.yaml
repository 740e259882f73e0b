# After Hendel et al. 2023, with words of its own.
studyc: 1
name: task-vector
question: Does one vector carry a few-shot task into a prompt that has no demonstrations?

models:
  smol: {source: HuggingFaceTB/SmolLM2-135M, layers: [4, 8, 12, 16, 18, 20, 22, 24, 28], bos: true}

tasks:
  capitals:
    examples:
      grid: {number: 0..47}
      columns:
        country: pairs[number][0]
        capital: pairs[number][1]
        shots: "'\\n'"
        query: country
    constants:
      pairs: [[France, Paris], [Germany, Berlin], [Italy, Rome], [Spain, Madrid], [Japan, Tokyo],
        [China, Beijing], [Russia, Moscow], [Egypt, Cairo], [Greece, Athens], [Portugal, Lisbon],
        [Austria, Vienna], [Poland, Warsaw], [Hungary, Budapest], [Ireland, Dublin], [Norway, Oslo],
        [Sweden, Stockholm], [Finland, Helsinki], [Denmark, Copenhagen], [Belgium, Brussels],
        [Cuba, Havana], [Peru, Lima], [Chile, Santiago], [Kenya, Nairobi], [Iran, Tehran],
        [Iraq, Baghdad], [Syria, Damascus], [Lebanon, Beirut], [Thailand, Bangkok], [Vietnam, Hanoi],
        [Indonesia, Jakarta], [Nepal, Kathmandu], [Afghanistan, Kabul], [Ghana, Accra],
        [Senegal, Dakar], [Uganda, Kampala], [Romania, Bucharest], [Bulgaria, Sofia],
        [Serbia, Belgrade], [Croatia, Zagreb], [Latvia, Riga], [Estonia, Tallinn], [Ecuador, Quito],
        [Venezuela, Caracas], [Jordan, Amman], [Libya, Tripoli], [Bangladesh, Dhaka],
        [Scotland, Edinburgh], [England, London]]
    few_shot: {n: 5, template: "{country} -> {capital}\n"}
    prompt: "{shots}{query} ->"
    answer: capital
    keep: all
    counterfactuals:
      # Both ask about another country, so neither can hand over the answer itself.
      shown: {set: {shots: few_shot, query: "'Canada'"}}
      bare: {set: {query: "'Canada'"}}

interventions:
  vector: {type: patch, from: shown, measure: accuracy}
  without_demonstrations: {type: patch, from: bare, measure: accuracy}

expect:
  one vector brings the task into a prompt without demonstrations: |
    SELECT significant AND effect > 0,
      printf('At layer %d it takes the accuracy from %.0f%% to %.0f%%', layer, 100 * baseline, 100 * value)
    FROM intervention_effects WHERE intervention = 'vector' AND measure = 'accuracy'
    ORDER BY value DESC, layer LIMIT 1
