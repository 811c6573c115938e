"""Postern against no filter and an in-container firewall. See docs/performance.md."""
