# The hooks use the versions of constraints.txt, through `make`.
repos:
  - repo: local
    hooks:
      - {id: format, name: make format, entry: make format, language: system, pass_filenames: false}
      - {id: lint, name: make lint, entry: make lint, language: system, pass_filenames: false}
