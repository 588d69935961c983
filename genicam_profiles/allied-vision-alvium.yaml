# Producers: /opt/VimbaX*/cti/VimbaUSBTL.cti and VimbaGigETL.cti
# DeviceLinkThroughputLimit caps the frame rate, and so the time that each frame takes to arrive.
name: Allied Vision Alvium
tried_on_hardware: false
extends: generic
trigger_line: Line0

missed_triggers: null

# Software cannot start its timers, and a user output would stay high after a crash. Use an I/O module.
outputs: {}
