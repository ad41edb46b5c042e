"""The history as read-only tools of an MCP server. Only `agentlogd mcp` imports this."""

from agentlogd.mcp.server import make_server

__all__ = ["make_server"]
