# After Hewitt and Manning 2019.
# The words are from UD English EWT: Silveira et al. 2014 and the UD annotators, CC BY-SA 4.0.
studyc: 1
name: parse-trees
question: Do distances between BERT's words follow the sentence's parse tree?

models:
  bert: {source: google-bert/bert-base-cased, layers: [6]}

tasks:
  words:
    examples:
      file:
        - url: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb/en_ewt-ud-dev.conllu
          sha256: 531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6
        - url: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb/en_ewt-ud-test.conllu
          sha256: e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd
      sample: {n: 3000, by: sentence}
    prompt: "{before}{word}{after}"
    read_at: mean:word                  # a word is the mean of its tokens
    split: {validation: 100, test: 600}   # sentences

probes:
  syntax: {type: distance, rank: 128, sites: [embeddings, residual]}

expect:
  distances find more edges than neighbours do: |
    SELECT uuas > neighbour_uuas,
      printf('%.1f%% of edges, against %.1f%% for neighbours', 100 * uuas, 100 * neighbour_uuas)
    FROM trained_summary WHERE featured
