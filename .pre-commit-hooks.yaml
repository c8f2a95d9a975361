- id: weft-check
  name: weft check
  description: Report the errors in TVMScript, without running any file.
  entry: weft check --quiet --skip-unknown
  language: python
  types_or: [python, jupyter, markdown]
