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
  - Comparing: [compare.md, segments.md, estimates.md, gates.md, vectors.md]
  - Studies: [designs.md, given.md, groups.md, screens.md, sequential.md, cell-types.md]
  - Instruments: [agreement.md, tolerance.md, aligning.md, cytometry.md, instruments.md]
  - Monitoring: [monitoring.md, periods.md, monitored-segments.md, batches.md, check.md, impact.md]
  - Big data: [sketches.md, passes.md]
  - Learning: [bags.md, explaining.md, bag-commands.md, networks.md]
  - Dependence: [dependence.md, conditional.md]
  - Applications:
      - applications/simulators.md
      - applications/prototypes.md
      - applications/model-criticism.md
      - applications/clustering.md
      - applications/cause-and-effect.md
  - Look-up: [options.md, files.md, frames.md, saved-files.md, privacy.md, migrating.md, reference.md]
  - Methods:
      - theory.md
      - methods/tests.md
      - methods/designs.md
      - methods/adjustments.md
      - methods/search.md
      - methods/monitoring.md
      - methods/dependence.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/two-sample.md
      - benchmarks/small-studies.md
      - benchmarks/wide.md
      - benchmarks/nulls.md
      - benchmarks/designs.md
      - benchmarks/estimates.md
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
