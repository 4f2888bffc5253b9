site_name: jaxlin
site_description: Exact leave-one-out cross-validation of all rows at once, in JAX

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Getting started: index.md
  - Tutorial: tutorials/clinical.md
  - Guides to validation:
      - validation.md
      - leave-one-out.md
      - report.md
      - choosing.md
      - evidence.md
      - coefficients.md
      - influence.md
      - plots.md
      - scikit-learn.md
      - r.md
  - Guides to models:
      - logistic.md
      - regression.md
      - survival.md
      - ordinal.md
      - lasso.md
      - frames.md
      - naive-bayes.md
      - discriminants.md
      - densities.md
      - linear-functions.md
      - own-models.md
      - recipes.md
      - optimizers.md
  - Guides to running:
      - precision.md
      - compiling.md
      - devices.md
  - Reference:
      - reference/verbs.md
      - reference/results.md
      - reference/models.md
      - reference/formulas.md
      - reference/extras.md
      - limits.md
  - Methods:
      - formulas.md
      - exactness.md
      - performance.md
      - experiments.md
      - data.md

exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - toc:
      permalink: true
      toc_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py:PlainSignatures]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: false
