# Steps run in order. A node that ends in ? is skipped if the camera lacks it or rejects its value.
name: Area-scan camera with standard (SFNC) names
tried_on_hardware: false
trigger_line: Line0

# A camera that has all the nodes of a family gets that family's profile.
variants:
  allied-vision-alvium: [CorrectionSetDefault, FileProcessStatus, AutoModeRegionSelector]
  allied-vision-mako: [SyncOutSelector, StrobeDurationMode, ExposureTimeAbs]
  basler-ace: [ParameterSelector, TimerDurationAbs, ExposureTimeAbs]
  basler-ace2: [BslInputFilterTime, SoftwareSignalPulse]
  flir-blackfly-s: [LogicBlockLUTInputSelector, CounterDelay]
  imaging-source: [StrobeOperation, StrobePolarity, GPIn]

# Settings persist after a program exits, so load the factory defaults first.
reset:
  - UserSetSelector?: Default
  - UserSetLoad?: execute
  - AcquisitionMode?: Continuous
  - ExposureAuto?: Off
  - GainAuto?: Off
  - BalanceWhiteAuto?: Off
  - OffsetX?: 0
  - OffsetY?: 0

# Some cameras accept the source only while the mode is off, and others only while it is on.
hardware:
  - {TriggerSelector: FrameStart, "TriggerSource?": $line, "TriggerActivation?": $edge}
  - {TriggerMode: On, TriggerSource: $line, TriggerActivation: $edge}
software:
  - {TriggerSelector: FrameStart, "TriggerSource?": Software}
  - {TriggerMode: On, TriggerSource: Software}
free:
  - TriggerSelector?: FrameStart
  - TriggerMode?: Off
fire:
  - TriggerSoftware: execute

# Few cameras have this counter. `linesvc check` reports its absence.
missed_triggers:
  setup:
    - CounterSelector: Counter0
    - CounterEventSource: FrameTriggerMissed
  node: CounterValue

outputs:
  pass:
    setup:
      - {TimerSelector: Timer0, TimerTriggerSource: SoftwareSignal0}
      - {LineSelector: Line1, LineMode: Output, LineSource: Timer0Active}
    width: {TimerSelector: Timer0, TimerDuration: $us}
    pulse: {SoftwareSignalSelector: SoftwareSignal0, SoftwareSignalPulse: execute}
  ready:
    setup:
      - {TimerSelector: Timer1, TimerTriggerSource: SoftwareSignal1}
      - {LineSelector: Line2, LineMode: Output, LineSource: Timer1Active}
    width: {TimerSelector: Timer1, TimerDuration: $us}
    pulse: {SoftwareSignalSelector: SoftwareSignal1, SoftwareSignalPulse: execute}
