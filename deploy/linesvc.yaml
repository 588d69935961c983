# The line's config. docs/configuration.md lists every key; a commented key shows an example or its default.
# After a change:
#   sudo systemctl stop linesvc && sudo linesvc check /etc/linesvc/linesvc.yaml && sudo systemctl start linesvc

# Recipes, models, labels and captures. This is the service's only writable data directory.
data_dir: /var/lib/linesvc

#workers: 2              # default: one per core, 2 to 8
#shadow: true            # inspect and record, without sorting

camera:
  trigger: hardware      # or software (the PLC triggers over Modbus), or free (parts are detected in a stream)
  profile: generic       # or a vendor profile, such as basler-ace2
  # Without `producer`, GENICAM_GENTL64_PATH is searched: see /etc/linesvc/environment.
  #producer: /opt/pylon/lib/gentlproducer/gtl/ProducerGEV.cti
  #serial: "40012345"    # required if several cameras are visible
  #settings: {PixelFormat: Mono8, ExposureTime: 500}

# With a hardware trigger, wire the sensor to the PLC too, and let it send its count (docs/plc.md). Only that
# detects an edge that the camera missed. The counts are compared from the first one that arrives.
#plc_count: {enabled: true}    # pass no part without its count

# Defaults for every recipe, including those created on the operator's page.
recipe_defaults:
  # The maximum time from trigger to verdict. A recipe's `gate` derives it from the belt speed instead.
  deadline_ms: 300
  lanes: {passed: 1, rejected: 2, recheck: 3}
  #mm_per_pixel: 0.35

# One recipe per product, selected by the PLC by number. No part passes until a recipe has a model.
#recipes:
#  - number: 1
#    name: Carrara 60
#    model: /etc/linesvc/carrara.model     # from `linesvc train`
#    teaching: /srv/tiles/carrara          # the training set; imported for retraining on the line
#    camera: {ExposureTime: 650}
#    gate: {distance_mm: 900, belt_mm_per_s: 1200}

# Each listener binds to loopback unless it has `host`, and peers in `allow`. See docs/plc.md.
outputs:
  zeromq:
    port: 5556
  modbus:
    port: 5020
    #host: 192.168.10.5        # this PC, on the machine network
    #allow: [192.168.10.20]    # the PLC
  #s7: {enabled: true, host: 192.168.10.20, db: 100}
  #logix: {enabled: true, host: 192.168.10.20}
  #mqtt: {enabled: true, host: 192.168.10.40, line: line-1}

# The operator's page and /metrics. See docs/operation.md.
web:
  port: 8080
  #host: 192.168.10.5
  #allow: [192.168.10.0/24]
  #tls: {certificate: /etc/linesvc/page.crt, private_key: /etc/linesvc/page.key}

recording:
  budget_gb: 20          # for unlabelled images; labels and models are never pruned
  keep_free_gb: 2
