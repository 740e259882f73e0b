# After Gurnee and Tegmark 2023, whose places these are (MIT licence).
studyc: 1
name: world-map
question: Can a place's coordinates be read from its name in GPT-2?

models:
  gpt2: {source: openai-community/gpt2, layers: [0, 4, 8, 11], bos: true}

tasks:
  places:
    examples:
      file:
        url: https://raw.githubusercontent.com/wesg52/world-models/a572f162948ee185e9c842eb5fa15e23aad3d218/data/entity_datasets/world_place.csv
        sha256: b1608f9410b48fe4ca71836d81baa5aa20d34d319cd7f98a725fd8545bdce040
      first: 5000
      store: used
    prompt: "{name}"
    unit: none
    split: {given: "'test' if is_test else 'train'"}
    concepts:
      place: {vector: [latitude, longitude]}

probes:
  map: {type: linear, predictions: true}

expect:
  a place's coordinates are decodable: |
    SELECT r2_low > 0, printf('R² of %.2f at layer 8, against %.2f from the text alone', r2, text_r2)
    FROM trained_summary WHERE layer = 8
