# After Olsson et al. 2022.
studyc: 1
name: induction
question: Which heads of GPT-2 continue a sequence that it has seen once?

models:
  gpt2: {source: openai-community/gpt2, bos: true}

tasks:
  repeats:
    examples:
      random_tokens: {n: 60, length: 25}
    prompt: "{tokens}{tokens}"
    read_at: each:tokens                  # a field's name means its last appearance

probes:
  looks: {type: attention, to: [induction, previous, duplicate]}

interventions:
  # The five heads that attend most to the probe's first target, beside random sets of five.
  without: {type: ablate, together: {top: 5, of: looks}, measure: "loss:tokens"}
