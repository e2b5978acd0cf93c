"""The sessions that an editor drives. This is the server side of `outlast.host`."""
