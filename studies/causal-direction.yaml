# After CausalGym (Arora, Jurafsky and Potts 2024), with words of its own.
studyc: 1
name: causal-direction
question: Which direction in Pythia decides between "any" and "some"?

models:
  pythia: {source: EleutherAI/pythia-70m, bos: true}

tasks:
  licensing:
    examples:
      grid:
        person: [baker, nurse, pilot, tailor, farmer, singer, lawyer, driver, painter, sailor]
        verb: [thanked, followed, visited, trusted, phoned]
        people: [guests, clerks, miners, dancers, guards]
        done: [bought, found, made, seen, sold, shown]
        negative: [true, false]
      sample: 560
      columns: {opening: "'No' if negative else 'The'"}
    prompt: "{opening} {person} who {verb} the {people} has {done}"
    answer: "'any' if negative else 'some'"
    foil: "'some' if negative else 'any'"
    keep: all
    unit: none
    split: {given: "'test' if person in ['lawyer', 'sailor'] else 'train'"}
    read_at: [field:opening, last]
    concepts: {negative: {unit: none}}
    counterfactuals:
      flipped: {set: {negative: not negative}}

probes:
  means: {type: linear, fit: mean_difference}
  logistic: {type: linear, fit: logistic, codelength: false}
  component: {type: pca, rank: 1}
  search: {type: das, from: flipped, control: false}

interventions:
  swap: {type: patch, from: flipped, through: [means, logistic, component, search]}

expect:
  the methods rank as in CausalGym: |
    WITH names(start, name) AS (VALUES ('search', 'DAS'), ('(whole', 'whole vector'),
      ('means', 'means'), ('logistic', 'probe'), ('component', 'PCA'), ('(random', 'random'))
    SELECT list(name ORDER BY abs(mean_effect) DESC)
        = ['DAS', 'whole vector', 'means', 'probe', 'PCA', 'random'],
      'On words of our own: '
        || string_agg(printf('%s %.2f', name, abs(mean_effect)), ', ' ORDER BY abs(mean_effect) DESC)
    FROM method_comparison JOIN names ON starts_with(subspace, start)
