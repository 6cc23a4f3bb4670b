site_name: deconfound
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [tables, fenced_code]
nav:
  - index.md
  - Tutorials: [tutorial.md, dose.md]
  - Guide: [choosing.md, data.md, diagnostics.md, scale.md, troubleshooting.md, from-causalegm.md]
  - Reference: [api.md, cli.md, saving.md, methods.md
  - causalegm.md, benchmarks.md, architecture.md]
