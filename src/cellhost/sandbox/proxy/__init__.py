"""The host's proxy, which makes the connections that a worker's `hosts` allow."""
