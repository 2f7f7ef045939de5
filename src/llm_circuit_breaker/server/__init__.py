"""The network door: the proxy, the admin API and the dashboard."""
