"""From a described cell to the JSON Schemas of its commands and its tool definition."""
