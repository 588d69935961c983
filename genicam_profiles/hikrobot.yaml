# Producers: /opt/MVS/lib/64/MvProducerGEV.cti and MvProducerU3V.cti
name: Hikrobot area scan
tried_on_hardware: false
extends: generic
trigger_line: Line0

hardware:
  - TriggerSelector: FrameBurstStart
  - TriggerMode: On
  - TriggerSource: $line
  - TriggerActivation: $edge
software:
  - TriggerSelector: FrameBurstStart
  - TriggerMode: On
  - TriggerSource: Software
free:
  - TriggerSelector: FrameBurstStart
  - TriggerMode: Off

missed_triggers: null

# One output, as a strobe that software starts.
outputs:
  pass:
    setup:
      - {LineSelector: Line1, LineMode: Strobe, LineSource: SoftTriggerActive, StrobeEnable: true}
    width: {LineSelector: Line1, StrobeLineDuration: $us}
    pulse: {LineSelector: Line1, LineTriggerSoftware: execute}
