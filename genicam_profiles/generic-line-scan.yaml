# The encoder starts each line and the part's sensor starts each frame. Set Height to the lines of one part.
name: Line-scan camera with standard (SFNC) names
tried_on_hardware: false
extends: generic
line_scan: true
trigger_line: Line2

reset:
  - UserSetSelector?: Default
  - UserSetLoad?: execute
  - AcquisitionMode?: Continuous
  - ExposureAuto?: Off
  - GainAuto?: Off
  - OffsetX?: 0
  - {EncoderSelector: Encoder0, EncoderSourceA: Line0, EncoderSourceB: Line1}
  - EncoderOutputMode: PositionUp
line_trigger:
  - {TriggerSelector: LineStart, "TriggerSource?": Encoder0}
  - {TriggerMode: On, TriggerSource: Encoder0}

# The encoder and the sensor occupy the lines that the generic outputs would use.
outputs: {}
