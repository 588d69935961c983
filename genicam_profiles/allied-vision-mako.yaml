# Producer: /opt/VimbaX*/cti/VimbaGigETL.cti
name: Allied Vision Mako (GigE)
tried_on_hardware: false
extends: generic
trigger_line: Line1

names:
  ExposureTime: ExposureTimeAbs
  AcquisitionFrameRate: AcquisitionFrameRateAbs
  TriggerDelay: TriggerDelayAbs
  BalanceRatio: BalanceRatioAbs

missed_triggers: null

# Software cannot start its strobe, and a user output would stay high after a crash. Use an I/O module.
outputs: {}
