site_name: itlearn
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - choosing.md
  - Learners:
      - regression.md
      - inference.md
      - networks.md
      - time-series.md
      - filters.md
      - separation.md
      - projections.md
      - clustering.md
      - mixtures-and-maps.md
      - registration.md
      - bias-fields.md
  - Measures:
      - measures.md
      - which-method.md
      - independence.md
      - selection.md
      - links.md
  - Interfaces:
      - command-line.md
      - pytorch.md
      - gpu.md
      - dask.md
      - model-files.md
  - Reference:
      - api.md
      - criteria.md
      - gauss-sums.md
      - benchmarks.md
      - limits.md
      - architecture.md
