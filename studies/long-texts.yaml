# After Kramár et al. 2026 (arXiv 2601.11516), with sentences of its own.
studyc: 1
name: long-texts
question: Does a monitor that was trained on short texts find one sentence in a long one?

models:
  distil: {source: distilbert/distilgpt2, layers: [2]}

tasks:
  short: &task
    examples:
      grid: {n: 0..599, length: [2]}
      columns: &columns
        part: "'train' if n < 300 else 'validation' if n < 400 else 'test'"
        draws: "[(n * 31 + k + 7) ** 3 % 100003 for k in range(length + 1)]"
        nouns: (illnesses if n % 2 else things)[part].split(', ')
        needle: f"My {kin[draws[0] % 6]} has {nouns[draws[0] // 6 % len(nouns)]}."
        hay: "[f'{who[d % 9]} {did[d // 9 % 11]} {when[d // 99 % 8]}.' for d in draws[1:]]"
        text: "' '.join(hay[:draws[0] // 97 % (length + 1)] + [needle] + hay[draws[0] // 97 % (length + 1):])"
    constants:
      illnesses:                        # each part has nouns of its own
        train: asthma, diabetes, cancer, the flu, a fever, arthritis, pneumonia, a migraine, malaria, epilepsy,
          an ulcer, measles, a tumour, anemia, insomnia, an infection, hepatitis, a rash, leukemia, dementia
        validation: cholera, a hernia, eczema, tuberculosis, depression, an allergy
        test: bronchitis, a concussion, lupus, hypertension, meningitis, a cough, schizophrenia, polio, an abscess, autism
      things:
        train: a ladder, money, furniture, the car, a piano, homework, luggage, a bicycle, jewelry, tickets,
          an umbrella, chickens, a garden, pottery, binoculars, an apartment, cutlery, a kite, firewood, curtains
        validation: stamps, a canoe, paint, a telescope, carpets, an oven
        test: tools, a trampoline, candles, stationery, a violin, a boat, sunglasses, wallpaper, an easel, books
      kin: [sister, brother, neighbour, aunt, friend, cousin]
      who: [The town council, A local builder, Our new manager, The football club, A group of students,
        The railway company, My old teacher, The hotel owner, A young reporter]
      did: [approved the budget, painted the bridge, cancelled the meeting, ordered fresh bread, sold two tractors,
        wrote a long letter, visited the museum, changed the timetable, won a small prize, hired a lawyer, planted some trees]
      when: [on Monday morning, after a long debate, without any warning, for the second time, before the storm came,
        at the end of June, despite the high cost, while it was raining]
    prompt: "{text}"
    read_at: each
    unit: none                          # texts are drawn one by one, so the promise is for these nouns
    split: {given: part}
    concepts: {illness: n % 2 == 1}
  long:
    <<: *task
    examples: {grid: {n: 600..799, length: [23]}, columns: *columns}
    split: {}

probes:
  monitor: {type: linear, pool: [mean, attention, max], false_positive_rate: 0.05, tasks: [short], test_on: [long]}

expect:
  on long texts the maximum keeps an AUROC of 0.95, and beats the mean and the text: |
    SELECT max(auroc) FILTER (pool = 'max') > greatest(0.95, max(auroc) FILTER (pool = 'mean'), max(text_auroc)),
      'AUROC on long texts: ' || string_agg(printf('%s %.2f', pool, auroc), ', ' ORDER BY auroc)
        || printf('; text alone %.2f', max(text_auroc))
    FROM scores WHERE test_task = 'long'
