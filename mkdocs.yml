site_name: Weft
site_description: A tensor compiler whose source language is TVMScript
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            show_root_toc_entry: false
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
nav:
  - index.md
  - Tutorials:
      - tutorial.md
      - concepts.md
      - tvm-users.md
  - "Guides: writing programs":
      - language.md
      - editor.md
      - printing.md
      - builder.md
      - nn.md
      - python-functions.md
  - "Guides: models":
      - onnx.md
      - pytorch.md
      - relay.md
      - gradients.md
  - "Guides: the compiler":
      - passes.md
      - patterns.md
      - analysis.md
      - operators.md
      - schedules.md
      - default-rules.md
      - tuning.md
      - quantization.md
      - codegen.md
      - devices.md
      - offloading.md
  - "Guides: running and debugging":
      - runtime.md
      - deploying.md
      - remote.md
      - interpreter.md
      - debugging.md
      - testing.md
  - Reference:
      - cli.md
      - operator-table.md
      - numbers.md
      - safety.md
      - formats.md
      - limits.md
      - benchmarks.md
  - API reference:
      - api/weft.md
      - api/runtime.md
      - api/schedule.md
      - api/passes.md
      - api/loop-passes.md
      - api/patterns.md
      - api/builder.md
      - api/nn.md
      - api/models.md
      - api/tune.md
  - Working on Weft:
      - contributing.md
      - extending.md
      - architecture.md
