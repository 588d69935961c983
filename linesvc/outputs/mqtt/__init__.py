"""The MQTT output. It requires the `mqtt` extra."""
