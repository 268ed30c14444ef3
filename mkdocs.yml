site_name: marlcore
site_description: Thousands of multi-agent environments as one batch of arrays
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [attr_list, tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - installing.md
  - tutorial.md
  - Run an env:
      - batch.md
      - vectorize.md
      - batched.md
      - wrappers.md
      - viewing.md
      - remote.md
  - Write a game:
      - own-game.md
      - cython-game.md
  - Train:
      - train.md
      - algorithms.md
      - runs.md
      - other-trainers.md
      - migration.md
  - Change the method:
      - methods.md
      - rollouts.md
  - Run a study:
      - studies.md
  - Play others:
      - seats.md
  - Built-in games:
      - games/index.md
      - games/battle.md
      - games/smax.md
      - games/foraging.md
      - games/warehouse.md
      - games/spread.md
      - games/tag.md
      - games/particles.md
      - games/overcooked.md
      - games/hanabi.md
      - games/hide_and_seek.md
      - games/swarm.md
      - games/racing.md
      - games/matrix.md
      - games/cartpole.md
      - starcraft.md
      - f1tenth.md
  - Reference:
      - glossary.md
      - api.md
      - benchmarks.md
      - kernels.md
      - snapshots.md
      - wire.md
      - architecture.md
      - contributing.md
