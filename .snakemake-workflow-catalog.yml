usage:
  mandatory-flags:
    desc: >-
      Install the package first, with `pip install .`. Without a config file, the workflow plans
      the papers' full study, which needs GPUs.
    flags: --configfile config/demo.yaml
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: false
