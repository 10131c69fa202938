site_name: eqlctl
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Getting a model:
      - your-env.md
      - your-logs.md
      - hardware.md
      - known-physics.md
      - hidden-states.md
      - robots.md
      - parameters.md
  - Using a model:
      - control.md
      - tasks.md
      - c-export.md
      - model-env.md
      - regression-tests.md
  - Other jobs:
      - regressors.md
      - sweeps.md
  - Understanding the results:
      - verdicts.md
      - how-it-works.md
      - how-it-controls.md
      - limits.md
      - benchmarks.md
      - scorecard.md
      - machines.md
  - Reference:
      - api.md
      - reference.md
      - formats.md
