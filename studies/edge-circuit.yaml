# After Hanna, Pezzelle and Belinkov 2024, on their prompts (MIT licence).
studyc: 1
name: edge-circuit
question: Do 200 of GPT-2's 32,491 edges suffice to say that an event ends after it begins?

models:
  gpt2: {source: openai-community/gpt2, bos: true}

tasks:
  years:
    examples:
      file:
        url: https://raw.githubusercontent.com/hannamw/EAP-IG/795f5607b25638935aec89aee3c1cb4bd9ed72f1/greater_than_data.csv
        sha256: 8a7dd2764bbbda12ddc03795ac62f8f99a61c4a9deedefd61abd7d6b98c4f81d
    prompt: "{clean}"
    spelling: exact
    answer: "[f'{year:02d}' for year in range(label + 1, 100)]"
    foil: "[f'{year:02d}' for year in range(label + 1)]"
    unit: none
    keep: all
    counterfactuals:
      early: {set: {clean: corrupted}}

interventions:
  # The paper searches and tests on all prompts. Remove `part` to hold some out, and get a verdict.
  eap: &paper {type: circuit, from: early, measure: probability_difference, sizes: 200, part: all, method: eap}
  eap_ig: {<<: *paper, method: eap_ig}

expect:
  200 edges give 0.656 by EAP and 0.745 by EAP-IG, within 0.01: |
    SELECT abs(value - if(method = 'eap', 0.6563, 0.7449)) < 0.01,
      printf('%.4f by %s, in %d edges after pruning', value, upper(replace(method, '_', '-')), n_edges)
    FROM circuits JOIN circuit_searches USING (intervention) ORDER BY method
