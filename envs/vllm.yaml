# vLLM pins its own torch. The workflow installs this list with pip, into an environment of its own.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - vllm==0.36.0
