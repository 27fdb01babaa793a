# vLLM pins its own torch. Without `--sdm conda`, the workflow installs this list with pip.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - vllm==0.36.0
      - pandas
      - pyarrow
