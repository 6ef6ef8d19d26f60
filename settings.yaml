# Every key is optional. docs/settings.md lists them all.
enabled_components:
  - components.hash_tool.HashTool
