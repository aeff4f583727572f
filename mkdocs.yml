# Build with `make site`, which fills .stage/.
site_name: mrisr-tf
docs_dir: .stage/pages
site_dir: site
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.superfences]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.stage/package]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            separate_signature: true
nav:
  - Home: README.md
  - Guides:
      - My scans: docs/guide-scans.md
      - My own training: docs/guide-training.md
      - Deploying: docs/guide-deploying.md
  - Reference:
      - docs/upscaling.md
      - docs/acquisitions.md
      - docs/fusion.md
      - docs/formats.md
      - docs/dicom.md
      - docs/studies.md
      - docs/report.md
      - docs/python.md
      - docs/training.md
      - docs/keras.md
      - docs/deployment.md
      - docs/tflite.md
      - docs/api.md
      - docs/glossary.md
  - Evidence:
      - docs/method.md
      - docs/benchmarks.md
      - docs/speed.md
      - docs/paper.md
      - mrisr_tf/presets/fast/README.md
      - mrisr_tf/presets/best/README.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
