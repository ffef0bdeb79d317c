site_name: mcg-rtdetr
site_description: Train and run MCG-RTDETR, a detector for small objects in drone imagery
site_dir: build/site
use_directory_urls: false # so that the site also opens from disk

theme:
  name: material
  font: false # the pages load no fonts from another server
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # or it would load every build of the ops at once
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - install.md
  - Data: [data.md, classes.md, thermal.md, streaming.md]
  - Training: [training.md, fine-tuning.md, logging.md, cluster.md]
  - Scoring: [scoring.md, overlap.md]
  - Prediction: [prediction.md, scale.md, video.md, counting.md, maps.md, prelabels.md]
  - Deploying: [export.md, sharing.md]
  - Python: [python.md, api.md]
  - Research: [architecture.md, extending.md, paper.md, ops.md]
  - Project: [performance.md, contributing.md]
