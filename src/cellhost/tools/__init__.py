"""The reserved tools: `file`, `memory` and `shell`."""
