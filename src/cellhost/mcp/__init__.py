"""The Model Context Protocol, both ways. The SDK is an extra, and slow to import, so nothing here loads it early."""

MISSING_SDK = "MCP needs the `mcp` package, version 2. Install it with: pip install 'cellhost[mcp]'"
TOO_LARGE = "Its answer is far over limits.result_mb, and was not read."
