# The variant of hikrobot-line-scan for cameras with separate FrameTrigger and LineTrigger nodes.
name: Hikrobot line scan with frame trigger nodes
tried_on_hardware: false
extends: hikrobot-line-scan

names:
  TriggerMode: FrameTriggerMode

line_trigger: {LineTriggerMode: true, LineTriggerSource: EncoderModuleOut}
hardware: {FrameTriggerMode: true, FrameTriggerSource: $line, "FrameTriggerActivation?": $edge}
software: {FrameTriggerMode: true, FrameTriggerSource: Software}
free: {FrameTriggerMode: false}
fire: {FrameTriggerSoftware: execute}
