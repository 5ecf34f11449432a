site_name: Bochner
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            filters: ["!^_"]
nav:
  - Start: index.md
  - Comparing: [compare.md, segments.md, estimates.md, designs.md, screens.md, given.md, sequential.md, vectors.md, agreement.md, cytometry.md, instruments.md, sketches.md, passes.md, monitoring.md, monitored-segments.md, periods.md, check.md]
  - Learning: [bags.md, networks.md, impact.md]
  - Dependence: [dependence.md]
  - Applications:
      - applications/simulators.md
      - applications/prototypes.md
      - applications/model-criticism.md
      - applications/clustering.md
      - applications/cause-and-effect.md
  - Background: [theory.md, migrating.md, files.md, frames.md, saved-files.md, reference.md]
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/two-sample.md
      - benchmarks/small-studies.md
      - benchmarks/wide.md
      - benchmarks/nulls.md
      - benchmarks/designs.md
      - benchmarks/segments.md
      - benchmarks/screens.md
      - benchmarks/cell-types.md
      - benchmarks/weights.md
      - benchmarks/sequential.md
      - benchmarks/bugs.md
      - benchmarks/instruments.md
      - benchmarks/given.md
      - benchmarks/speed.md
      - benchmarks/sketches.md
      - benchmarks/passes.md
      - benchmarks/monitoring.md
      - benchmarks/monitored-segments.md
      - benchmarks/check.md
      - benchmarks/cold-start.md
      - benchmarks/files.md
      - benchmarks/bags.md
      - benchmarks/networks.md
      - benchmarks/impact.md
      - benchmarks/dependence.md
      - benchmarks/conditional.md
      - benchmarks/applications.md
  - Project: [architecture.md, contributing.md]
