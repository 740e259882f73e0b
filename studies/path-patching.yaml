# After Wang et al. 2022, with words of its own.
studyc: 1
name: path-patching
question: Which heads of GPT-2 write the indirect object's name, and which tell them where to look?

models:
  gpt2: {source: openai-community/gpt2}

tasks:
  giving:
    constants:
      names: [Alice, Peter, Laura, David, Emma, Frank, Helen, George, Sarah, Victor, Mary, John,
        Anna, Mark, Julia, Paul, Kate, Simon, Rachel, Tom]
    examples:
      grid: {a: 0..19, b: 0..19, c: 0..19, giver_leads: [true, false]}
      where: len({a, b, c, (c + 1) % 20, (c + 2) % 20}) == 5
      sample: 100
      columns:
        first: names[a] if giver_leads else names[b]
        second: names[b] if giver_leads else names[a]
        subject: names[a]
    prompt: "Then, {first} and {second} went to the store. {subject} gave a ring to"
    answer: names[b]
    foil: names[a]
    unit: none
    keep: all
    counterfactuals:
      strangers:
        set: {first: "names[c]", second: "names[(c + 1) % 20]", subject: "names[(c + 2) % 20]"}

interventions:
  to_logits: {type: patch, from: strangers, sites: heads, into: logits}
  to_queries:
    type: patch
    from: strangers
    sites: heads
    layers: 5..8
    into: [{layer: 9, site: "query:6"}, {layer: 9, site: "query:9"}, {layer: 10, site: "query:0"}]
