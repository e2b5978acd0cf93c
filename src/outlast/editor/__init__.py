"""The sessions that an editor controls. This is the server side of `outlast.host`."""
