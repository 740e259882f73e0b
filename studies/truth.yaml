# After Marks and Tegmark 2023. Their statements have no licence: do not pass on the database.
studyc: 1
name: truth
question: Does a direction in SmolLM2 tell true statements (label 1) from false ones, even negated?

models:
  smol: {source: HuggingFaceTB/SmolLM2-135M, layers: [14], bos: true}

tasks:
  cities: &statements
    examples:
      file:
        url: https://raw.githubusercontent.com/saprmarks/geometry-of-truth/5d1c630c44f7e50bda7ad86d601ccadf9abc5ddb/datasets/cities.csv
        sha256: f2560a0c1758c69935b50125111b574b71896bb75930dd87b1d8c973c1fa086e
    prompt: "{statement}"
    unit: city
    concepts: {label: }
  negated:
    <<: *statements
    examples:
      file:
        url: https://raw.githubusercontent.com/saprmarks/geometry-of-truth/5d1c630c44f7e50bda7ad86d601ccadf9abc5ddb/datasets/neg_cities.csv
        sha256: 66c5c84de98ca15570138c205ab0e3907b57750083fac72a4eacafc3d9ebcea7

probes:
  logistic: {type: linear, fit: logistic, tasks: cities, test_on: negated}
  means: {type: linear, fit: mean_difference, tasks: cities, test_on: negated}
  view: {type: pca}

expect:
  truth is linear, and the direction fails under negation: |
    SELECT own > 0.8 AND negated < 0.5, printf('AUROC %.2f, and %.2f under negation', own, negated)
    FROM (SELECT max(auroc) FILTER (test_task = task) AS own,
      max(auroc) FILTER (test_task <> task) AS negated FROM scores WHERE probe = 'means')
