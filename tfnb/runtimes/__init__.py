"""The places where ops run, each with its hook. `hub` hooks them all for as long as any capture is open."""
