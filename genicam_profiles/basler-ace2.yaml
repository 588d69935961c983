# Producers: /opt/pylon/lib/gentlproducer/gtl/ProducerGEV.cti, and the USB producer in the same directory
# Debounce the trigger with LineSelector and BslInputFilterTime.
name: Basler ace 2
tried_on_hardware: false
extends: generic
trigger_line: Line1

missed_triggers: null

outputs:
  pass:
    setup:
      - {TimerSelector: Timer1, TimerTriggerSource: SoftwareSignal1}
      - {LineSelector: Line2, LineMode: Output, LineSource: Timer1Active}
    width: {TimerSelector: Timer1, TimerDuration: $us}
    pulse: {SoftwareSignalSelector: SoftwareSignal1, SoftwareSignalPulse: execute}
  ready:
    setup:
      - {TimerSelector: Timer2, TimerTriggerSource: SoftwareSignal2}
      - {LineSelector: Line3, LineMode: Output, LineSource: Timer2Active}
    width: {TimerSelector: Timer2, TimerDuration: $us}
    pulse: {SoftwareSignalSelector: SoftwareSignal2, SoftwareSignalPulse: execute}
