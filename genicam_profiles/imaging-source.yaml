name: The Imaging Source 33G
tried_on_hardware: false
extends: generic
trigger_line: Line1

missed_triggers: null

# Only an exposure can start its strobe. Use an I/O module.
outputs: {}
