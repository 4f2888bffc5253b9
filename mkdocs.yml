site_name: jaxlin
site_description: Exact leave-one-out cross-validation of all rows at once, in JAX

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Getting started: index.md
  - Which model, which validation: validation.md
  - From scikit-learn: scikit-learn.md
  - From R: r.md
  - Validation:
      - leave-one-out.md
      - choosing.md
      - evidence.md
      - exactness.md
  - Models:
      - formulas.md
      - logistic.md
      - regression.md
      - lasso.md
      - naive-bayes.md
      - discriminants.md
      - densities.md
      - linear-functions.md
      - frames.md
      - own-models.md
      - recipes.md
  - Running:
      - precision.md
      - compiling.md
      - devices.md
      - limits.md
      - performance.md
  - Studies:
      - optimizers.md
      - plots.md
      - experiments.md
      - data.md
  - Reference:
      - reference/verbs.md
      - reference/results.md
      - reference/models.md
      - reference/formulas.md
      - reference/extras.md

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
