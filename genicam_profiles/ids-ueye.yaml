# Producers: ids_gevgentl.cti and ids_u3vgentl.cti, in /usr/lib/ids/cti or /opt/ids-peak*/lib/ids/cti
# Some models trigger on FrameStart or ReadOutStart instead.
name: IDS uEye+
tried_on_hardware: false
extends: generic
trigger_line: Line0

hardware:
  - TriggerSelector: ExposureStart
  - TriggerMode: On
  - TriggerSource: $line
  - TriggerActivation: $edge
software:
  - TriggerSelector: ExposureStart
  - TriggerMode: On
  - TriggerSource: Software
free:
  - TriggerSelector: ExposureStart
  - TriggerMode: Off

missed_triggers: null

# A user output starts each timer, and is not routed to a line.
outputs:
  pass:
    setup:
      - {TimerSelector: Timer0, TimerTriggerSource: UserOutput0}
      - {LineSelector: Line2, LineMode: Output, LineSource: Timer0Active}
    width: {TimerSelector: Timer0, TimerDuration: $us}
    pulse: [UserOutputSelector: UserOutput0, UserOutputValue: true, UserOutputValue: false]
  ready:
    setup:
      - {TimerSelector: Timer1, TimerTriggerSource: UserOutput1}
      - {LineSelector: Line3, LineMode: Output, LineSource: Timer1Active}
    width: {TimerSelector: Timer1, TimerDuration: $us}
    pulse: [UserOutputSelector: UserOutput1, UserOutputValue: true, UserOutputValue: false]
