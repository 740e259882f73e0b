# After Meng et al. 2022, with facts of its own.
studyc: 1
name: causal-tracing
question: Where in GPT-2 does a fact come back, when noise hides its subject?

models:
  gpt2: {source: openai-community/gpt2, bos: true}

tasks:
  places:
    examples:
      rows:
        - {subject: The Eiffel Tower, city: Paris}
        - {subject: The Louvre, city: Paris}
        - {subject: The Colosseum, city: Rome}
        - {subject: The Trevi Fountain, city: Rome}
        - {subject: The Kremlin, city: Moscow}
        - {subject: The Bolshoi Theatre, city: Moscow}
        - {subject: The Brandenburg Gate, city: Berlin}
        - {subject: The Reichstag, city: Berlin}
        - {subject: The Acropolis, city: Athens}
        - {subject: The Parthenon, city: Athens}
        - {subject: Buckingham Palace, city: London}
        - {subject: Westminster Abbey, city: London}
        - {subject: The Forbidden City, city: Beijing}
        - {subject: Tiananmen Square, city: Beijing}
        - {subject: The Space Needle, city: Seattle}
        - {subject: Pike Place Market, city: Seattle}
        - {subject: Fenway Park, city: Boston}
        - {subject: Wrigley Field, city: Chicago}
        - {subject: The Sears Tower, city: Chicago}
        - {subject: The CN Tower, city: Toronto}
        - {subject: The Hagia Sophia, city: Istanbul}
        - {subject: Taksim Square, city: Istanbul}
        - {subject: The Burj Khalifa, city: Dubai}
        - {subject: The Western Wall, city: Jerusalem}
        - {subject: The Prado Museum, city: Madrid}
        - {subject: Camp Nou, city: Barcelona}
        - {subject: The Van Gogh Museum, city: Amsterdam}
        - {subject: Tahrir Square, city: Cairo}
        - {subject: Shinjuku Station, city: Tokyo}
        - {subject: Bondi Beach, city: Sydney}
        - {subject: The Liberty Bell, city: Philadelphia}
        - {subject: The Guinness Brewery, city: Dublin}
        - {subject: Old Trafford, city: Manchester}
        - {subject: Anfield Stadium, city: Liverpool}
        - {subject: Gangnam Station, city: Seoul}
        - {subject: Copacabana Beach, city: Rio}
        - {subject: The Red Fort, city: Delhi}
        - {subject: Holyrood Palace, city: Edinburgh}
        - {subject: The Allianz Arena, city: Munich}
    prompt: "{subject} is located in the city of"
    answer: city
    keep: all
    counterfactuals:
      noised: {noise: 3, at: "all:subject"}

interventions:
  # Each puts three neighbouring layers of the clean run back into the noised one, at one token.
  mlps: {type: patch, from: noised, restore: true, sites: mlp, window: 3, at: ["field:subject", last]}
  attention: {type: patch, from: noised, restore: true, sites: attention, window: 3, at: ["field:subject", last]}

expect:
  early MLPs at the subject restore the fact: |
    SELECT significant AND layer < 4, printf('MLPs around layer %d at the subject restore %.2f', layer, fraction)
      || if(significant, '', ', which is not significant')
    FROM intervention_effects WHERE site = 'mlp' AND position <> 'last' ORDER BY fraction DESC LIMIT 1
  late attention at the last token restores it: |
    SELECT significant AND layer > 7,
      printf('attention layers around layer %d at the last token restore %.2f', layer, fraction)
    FROM intervention_effects WHERE site = 'attention' AND position = 'last' ORDER BY fraction DESC LIMIT 1
