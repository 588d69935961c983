# The encoder starts each line and the part's sensor starts each frame. Set Height to the lines of one part.
# The time between two lines must exceed the exposure.
name: Teledyne DALSA Linea (GigE line scan)
tried_on_hardware: false
extends: generic
line_scan: true
trigger_line: Line3

reset:
  - UserSetSelector?: Default
  - UserSetLoad?: execute
  - AcquisitionMode?: Continuous
  - ExposureAuto?: Off
  - GainAuto?: Off
  - OffsetX?: 0
  - {rotaryEncoderInputASource: Line1, rotaryEncoderInputBSource: Line2}
  - rotaryEncoderOutputMode: Position
line_trigger: {TriggerSelector: LineStart, TriggerMode: On, TriggerSource: rotaryEncoder1}

missed_triggers: null

# An output set through outputLineValue would stay high after a crash. Use an I/O module.
outputs: {}
