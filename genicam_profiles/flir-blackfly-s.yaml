# Producer: /opt/spinnaker/lib/spinnaker-gentl/Spinnaker_GenTL.cti or /opt/spinnaker/lib/flir-gentl/FLIR_GenTL.cti
# High-depth formats are Mono16 or packed, and colour is RGB8Packed. Debounce the trigger with LineFilterWidth.
name: Teledyne FLIR Blackfly S
tried_on_hardware: false
extends: generic
trigger_line: Line0

# The source is written while the mode is off, as the vendor's examples do.
hardware:
  - TriggerSelector: FrameStart
  - TriggerSource: $line
  - TriggerActivation: $edge
  - TriggerOverlap?: ReadOut
  - TriggerMode: On

missed_triggers: null

# A microsecond counter serves as the timer. Its 16 bits allow a pulse of 65 ms, too short for READY.
outputs:
  pass:
    setup:
      - {CounterSelector: Counter0, CounterEventSource: MHzTick, CounterDelay: 0}
      - {CounterTriggerSource: UserOutput0, CounterTriggerActivation: RisingEdge}
      - {LineSelector: Line1, LineMode: Output, LineSource: Counter0Active}
    width: {CounterSelector: Counter0, CounterDuration: $us}
    pulse: [UserOutputSelector: UserOutput0, UserOutputValue: true, UserOutputValue: false]
