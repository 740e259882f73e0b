# The addition of arithmetic.yaml in the largest model that has been run on a CPU: 255 cells.
studyc: 1
name: arithmetic-large
question: Which parts of the written algorithm for addition does SmolLM2-1.7B hold, and use?

models:
  smol:
    source: HuggingFaceTB/SmolLM2-1.7B-Instruct
    layers: [3, 6, 12, 18, 21]
    dtype: float32

tasks:
  addition:
    examples:
      grid: {a: 0..99, b: 0..99}
    prompt: "Output ONLY a number. {a}+{b}="
    answer: a + b
    include: [arithmetic/shared.yaml, arithmetic/addition.yaml]

probes:
  geometry:
    type: centroid
    intervene_on: [a_tens, carry_units, ans_tens]

thresholds:                             # fewer than the paper's 256 and 100, to save time
  ablation_examples: 32
  patching_pairs: 16
