"""The `posedeck mcp` command: bridges the tool server to an MCP client over stdio."""

import click


@click.command("mcp")
def mcp_command() -> None:
    """Offer a serving Posedeck's tools to an MCP client, on stdio."""
    from agents.external.mcp_bridge import serve_mcp

    serve_mcp()
