"""Frame sources (GenICam cameras, replayed directories), frame assembly and calibration."""
