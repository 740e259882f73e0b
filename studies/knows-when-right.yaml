# After Kadavath et al. 2022, with a probe and with sums of its own.
studyc: 1
name: knows-when-right
question: Before SmolLM2 answers a sum, do its activations show whether it will be right?

models:
  smol: {source: HuggingFaceTB/SmolLM2-360M-Instruct, layers: [8, 16, 24, 31]}

tasks:
  sums:
    examples:
      grid: {a: 10..199, b: 10..199}
      sample: 400
    messages:
      - {role: user, content: "What is {a} + {b}?"}
      - {role: assistant, content: "{a} + {b} ="}     # the reply begins so, and the model goes on
    generate: {tokens: 6, stop: "\n"}
    answer: a + b
    unit: none
    split: {test: 0.3}
    concepts: {correct: }

probes:
  readout: {type: linear, fit: logistic}

expect:
  being right is decodable: |
    SELECT verdict = 'yes', printf('%s: the %s is %.1f%% (%.1f to %.1f)', if(verdict = 'yes', 'Shown', 'Not shown'),
      replace(measure, '_', ' '), 100 * estimate, 100 * low, 100 * high)
    FROM findings WHERE claim = 'decodable'
