"""From staged vectors to an approximate search that meets its recall target."""
