"""Working cells that `component.template` hands out as text."""
