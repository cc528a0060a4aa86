"""How messages cross a link: V2V frames, chunks, pacing and MQTT topics. Still no I/O."""
