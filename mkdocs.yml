site_name: metricfit
site_description: Train a classifier for the measure that it will be judged on
strict: true
use_directory_urls: false  # The built manual also opens from a folder, without a server.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    primary: blue grey
    accent: blue

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: index.md
  - A first model:
      - walkthrough.md
      - measures.md
      - classes.md
      - files.md
      - training.md
      - codes.md
      - events.md
      - history.md
      - large-data.md
  - Can I trust it?:
      - forecast.md
      - findings.md
  - Wrong labels: wrong-labels.md
  - Sign-off:
      - scorecards.md
      - sign-off.md
  - Deploy: serving.md
  - Watch:
      - year.md
      - running.md
  - Theory, and other libraries:
      - consistency.md
      - torch.md
      - boosting.md
  - Methods:
      - methods/auc.md
      - methods/top.md
      - methods/online.md
      - methods/trees.md
      - methods/forecast.md
      - methods/network.md
      - methods/cards.md
      - methods/classes.md
      - methods/wrong-labels.md
      - methods/neighbors.md
      - methods/noise-baselines.md
      - methods/consistency.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/arena.md
      - benchmarks/raw-tables.md
      - benchmarks/accuracy.md
      - benchmarks/honesty.md
      - benchmarks/cards.md
      - benchmarks/classes.md
      - benchmarks/sign-off.md
      - benchmarks/monitoring.md
      - benchmarks/serving.md
      - benchmarks/speed.md
      - benchmarks/scale.md
      - benchmarks/history.md
      - benchmarks/wrong-labels.md
      - benchmarks/published.md
      - benchmarks/integrations.md
  - Reference:
      - commands.md
      - Python API:
          - api/index.md
          - api/metricfit.md
          - api/model.md
          - api/live.md
          - api/audit.md
          - api/metrics.md
          - api/noise.md
          - api/boosting.md
          - api/torch.md
          - api/baselines.md
          - api/online.md
          - api/consistency.md
      - model-file.md
      - architecture.md
