# The encoder starts each line and the part's sensor starts each frame. Set Height to the lines of one part.
name: Hikrobot line scan
tried_on_hardware: false
extends: hikrobot
line_scan: true
trigger_line: Line3

variants:
  hikrobot-line-scan-frame-trigger: [FrameTriggerControl]

reset:
  - UserSetSelector?: Default
  - UserSetLoad?: execute
  - AcquisitionMode?: Continuous
  - ExposureAuto?: Off
  - GainAuto?: Off
  - OffsetX?: 0
  - ScanMode?: FrameScan
  - {EncoderSelector: Encoder0, EncoderSourceA: Line0, EncoderSourceB: Line1}
line_trigger: {TriggerSelector: LineStart, TriggerMode: On, TriggerSource: EncoderModuleOut}

# The encoder occupies the line that the area-scan output would use.
outputs: {}
