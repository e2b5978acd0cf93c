site_name: Outlast
site_description: AI agents and workflows that outlast crashes, deploys and month-long waits for a person
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: black }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }
hooks: [docs/keep_markdown.py]
exclude_docs: "*.py\n__pycache__"
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }
markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.superfences:
      custom_fences: [{ name: mermaid, class: mermaid }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_", "!^model_config$"]
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - concepts.md
  - Guides:
      - guides/connect-a-model.md
      - guides/fastapi.md
      - guides/tenants.md
      - guides/approvals.md
      - guides/webhooks-and-batches.md
      - guides/test-and-evaluate.md
      - guides/deploy-and-upgrade.md
      - guides/stuck-runs.md
      - guides/extending.md
      - guides/migrating.md
  - Workflows: [workspace.md, workflows.md, values.md, waits.md, notifications.md, flow.md, triggers.md, blueprints.md, testing.md]
  - Agents: [agents.md, models.md, middleware.md, deep-agents.md, files.md, handlers.md, evals.md, browser.md, sandboxes.md]
  - Data: [ambient.md, config.md, prompts.md, database.md, storage.md, rag.md, connections.md, users.md]
  - Clients: [clients.md, chat.md, ai-sdk.md, agui.md, mcp.md, hosts.md, host-protocol.md]
  - Operating: [studio.md, operating.md, production.md, security.md, deploys.md, fleets.md]
  - Reference:
      - Python API: [api/outlast.md, api/agents.md, api/runtime.md, api/ambient.md, api/others.md]
      - cli.md
      - routes.md
      - configuration.md
      - errors.md
      - guarantees.md
      - benchmarks.md
      - architecture.md
      - glossary.md
