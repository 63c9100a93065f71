site_name: glmjax
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Writing a model: models.md
  - Families and links: families.md
  - Prototyping: prototyping.md
  - Solvers and convolutions: any-function.md
  - Inputs and labels: inputs.md
  - Formulas: formulas.md
  - Penalties and large models: penalties.md
  - Batches and statuses: statuses.md
  - Which interval, which test: inference.md
  - Recordings: recordings.md
  - Tables, figures and files: output.md
  - Inside JAX: inside-jax.md
  - Long jobs and clusters: scaling.md
  - Coming from other tools: coming-from.md
  - Speed: speed.md
  - Accuracy: accuracy.md
  - Architecture: architecture.md
  - Reference: reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            inherited_members: true
            docstring_options:
              warn_unknown_params: false
