site_name: studyc
site_description: A declarative study compiler for looking inside language models
use_directory_urls: false               # so that site/index.html opens without a server

theme:
  name: material
  font: false                           # the reader's own fonts, and none from the network
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.top]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

exclude_docs: |
  /generate.py
  __pycache__/
  /plugin/build/
  *.egg-info/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - What studyc is for: index.md
      - Tutorial: tutorial.md
      - Writing a study: study-file.md
      - Files of examples: data.md
      - Studies to start from: examples.md
      - Known results: landmarks.md
  - Is it there?:
      - Guide: is-it-there.md
      - Reading a score: scores.md
      - Trained probes: trained-probes.md
      - "Example: Othello": othello.md
      - "Example: digits and places": digit-binding.md
  - What shape?:
      - Guide: what-shape.md
      - The strict rules: strict.md
      - The paper's rules: method.md
      - "Example: arithmetic": arithmetic.md
  - Where?:
      - Guide: where.md
      - Patching and ablation: patching.md
      - Attention and paths: attention.md
      - Circuits: circuits.md
  - Is it used?:
      - Guide: is-it-used.md
      - Subspaces: subspaces.md
  - What does it say?:
      - Guide: what-does-it-say.md
      - Conversations and generation: generation.md
  - Every token:
      - Monitors: monitors.md
      - Top examples: top-examples.md
  - Does it survive?: robustness.md
  - Results and reports:
      - Reading results: results.md
      - Findings and verdicts: findings.md
      - Calibration: calibration.md
      - The report: report.md
      - Useful SQL: sql.md
      - From Python: python.md
  - Reference:
      - Glossary: glossary.md
      - Keys of a study file: keys.md
      - Tables: tables.md
      - Figures: figures.md
      - Models: models.md
      - Guarantees and limits: limits.md
      - Clusters: cluster.md
      - Speed: speed.md
  - For developers:
      - Plugins: plugins.md
      - Architecture: architecture.md
      - Working on studyc: developing.md
