# `make docs` gathers the pages in build/manual, and builds the site from there.
site_name: occrl
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    primary: indigo
extra_css: [docs/site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
not_in_nav: /results/

nav:
  - Overview: README.md
  - docs/installing.md
  - A matcher in a loop:
      - docs/switching.md
      - Notebook: notebooks/matching.md
      - docs/hungarian.md
      - docs/tracking.md
      - docs/transport.md
      - docs/detection.md
      - docs/double-matching.md
      - docs/cuda.md
      - docs/slot-attention.md
      - docs/benchmarks.md
      - docs/gpu-results.md
  - Your own data:
      - docs/own-data.md
      - Notebook: notebooks/pairs.md
      - docs/video.md
      - docs/tables.md
      - docs/training.md
      - docs/configuration.md
      - docs/objectness.md
      - docs/own-results.md
      - docs/extending.md
  - The papers:
      - docs/objects.md
      - docs/objects-results.md
      - docs/factors.md
      - docs/factors-results.md
  - API reference:
      - docs/reference/matching.md
      - docs/reference/detection.md
      - docs/reference/attention.md
      - docs/reference/runs.md
      - docs/reference/objects.md
      - docs/reference/factors.md
      - docs/reference/data.md
      - docs/reference/metrics.md
      - docs/reference/training.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - csrc/README.md
      - csrc/cuda/README.md
