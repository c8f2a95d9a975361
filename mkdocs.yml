site_name: Weft
site_description: A tensor compiler whose source language is TVMScript
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Language:
      - language.md
      - printing.md
      - operators.md
      - operator-table.md
      - builder.md
      - tvm-users.md
  - Models:
      - nn.md
      - onnx.md
      - pytorch.md
      - relay.md
      - gradients.md
  - Compiler:
      - passes.md
      - patterns.md
      - analysis.md
      - debugging.md
      - interpreter.md
      - default-rules.md
      - schedules.md
      - tuning.md
      - codegen.md
      - devices.md
      - offloading.md
  - Running:
      - runtime.md
      - deploying.md
      - remote.md
  - Reference:
      - cli.md
      - testing.md
      - formats.md
      - limits.md
      - benchmarks.md
      - architecture.md
