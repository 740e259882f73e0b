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

expect:
  the induction heads are 5.1, 5.5, 6.9, 7.2 and 7.10: |
    SELECT list(head) @> ['5.1', '5.5', '6.9', '7.2', '7.10'],
      string_agg(head, ', ' ORDER BY score DESC) || printf(', at %.2f to %.2f', max(score), min(score))
    FROM (SELECT layer || '.' || site[9:] AS head, score FROM attention_scores
      WHERE target = 'induction' ORDER BY score DESC LIMIT 5)
