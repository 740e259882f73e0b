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

expect:
  the paths into the logits change the logit difference as in the paper's Figure 3b: |
    WITH paper(name, share, allowance) AS (VALUES ('9.9', -0.673, 0.071), ('9.6', -0.282, 0.048),
      ('10.0', -0.207, 0.046), ('10.10', -0.146, 0.024), ('10.7', 0.455, 0.059),
      ('11.10', 0.239, 0.034), ('11.2', 0.099, 0.033))
    SELECT bool_and(abs(effect / baseline - share) <= allowance),
      string_agg(printf('%s %+.0f%%', name, 100 * effect / baseline), ', ' ORDER BY effect)
    FROM ranked_effects JOIN paper ON site_name = 'head ' || name WHERE intervention = 'to_logits'
  7.3, 7.9, 8.6 and 8.10 feed the name movers' queries: |
    SELECT list(site_name[6:]) @> ['7.3', '7.9', '8.6', '8.10'],
      'into the queries ' || string_agg(site_name[6:], ', ' ORDER BY rank)
    FROM ranked_effects WHERE intervention = 'to_queries' AND rank <= 4
