"""The Model Context Protocol, both ways. The SDK is an extra, and slow to import, so nothing here loads it early."""

MISSING_SDK = "MCP needs the `mcp` package, version 2. Install it with: pip install 'cellhost[mcp]'"
