"""The catalogue of reason codes for results, not-ready states and alarms.

PLC programs and stored verdicts depend on each code's name and number: never change or reuse either.
The tables of docs/troubleshooting.md are generated from this module.
"""

from enum import IntEnum, StrEnum, auto
from typing import Self

from msgspec import Struct

NO_REASON_NUMBER = 0
CATEGORY_SIZE = 1000


class ReasonCategory(IntEnum):
    """The thousands digit of a reason number."""

    REJECT = 1
    GRADE = 2
    IMAGE = 3
    ACQUISITION = 4
    PROCESSING = 5
    NOT_READY = 6
    ALARM = 7


class ReasonCode(StrEnum):
    """A stable identifier. Its JSON value is the lower-case member name."""

    number: int  # for PLCs; fits a signed 16-bit register
    label: str  # a short description for reports, or an alarm's name; related codes share one
    cause: str
    remedy: str

    def __new__(cls, value: str, number: int = 0, label: str = "", cause: str = "", remedy: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.number, member.label, member.cause, member.remedy = number, label, cause, remedy
        return member

    @property
    def category(self) -> ReasonCategory:
        return ReasonCategory(self.number // CATEGORY_SIZE)

    # ReasonCategory.REJECT
    DEFECT = (
        auto(),
        1001,
        "defect",
        "The part has a defect that the recipe does not allow.",
        "If the part is good, label it and retrain.",
    )
    BRIGHTNESS_OUT_OF_TOLERANCE = (
        auto(),
        1002,
        "brightness out of tolerance",
        "The part is brighter or darker than the recipe tolerates.",
        "Check the lamps, then the process upstream.",
    )
    WRONG_ORIENTATION = (
        auto(),
        1003,
        "turned",
        "The part is rotated relative to the training set, which the recipe forbids.",
        "Check the handling upstream, or change `defects.turn`.",
    )
    OFF_SHADE = (
        auto(),
        1004,
        "off shade",
        "The colour is further from the reference than the recipe allows.",
        "Run a reference tile. If it is off too, check the lamps and the lens.",
    )
    UNKNOWN_FACE = (
        auto(),
        1005,
        "unknown face",
        "The print matches none of the product's faces.",
        "If it is a new face of this product, add it on the page and retrain.",
    )
    SIZE_OUT_OF_TOLERANCE = (
        auto(),
        1006,
        "wrong size",
        "The length or width is outside the tolerance, or unlike the training set's.",
        "Check the kiln and the recipe's size.",
    )
    SHAPE_OUT_OF_TOLERANCE = (
        auto(),
        1007,
        "wrong shape",
        "The straightness of a side or the rectangularity is outside the tolerance.",
        "Check the press and the kiln.",
    )
    FOREIGN_COLOUR = (
        auto(),
        1008,
        "wrong colour",
        "The colour fits no shade class, and is far outside the training set.",
        "Check that the recipe fits the product.",
    )

    # ReasonCategory.GRADE
    LOW_GRADE_CONFIDENCE = (
        auto(),
        2001,
        "unsure of the grade",
        "The most probable grade is below `grade.confidence`.",
        "Grade the part manually, label it and retrain.",
    )
    GRADE_OUT_OF_DISTRIBUTION = (
        auto(),
        2002,
        "unsure of the grade",
        "The colour or texture is outside the range of the training set.",
        "Check that the recipe matches the product. Label the part and retrain.",
    )

    # ReasonCategory.IMAGE
    UNREADABLE_FILE = (
        auto(),
        3001,
        "unreadable file",
        "The image file cannot be read or decoded.",
        "Check the file and its format.",
    )
    FRAME_TOO_SMALL = (
        auto(),
        3002,
        "the frame is too small",
        "A side of the frame is below the minimum size.",
        "Enlarge the camera's region of interest.",
    )
    FRAME_SIZE_MISMATCH = (
        auto(),
        3003,
        "other camera geometry",
        "The frame size differs from that of the training set.",
        "Restore the camera's settings, or retrain.",
    )
    COLOUR_MISSING = (
        auto(),
        3004,
        "colour missing",
        "The model needs colour, but the frame is grey or one channel is dark.",
        "Restore the pixel format and the lighting, or retrain.",
    )
    FRAME_TOO_DARK = (
        auto(),
        3005,
        "the frame is too dark",
        "The frame is much darker than the training set.",
        "Restore the lighting and the exposure, or retrain.",
    )
    FRAME_OVEREXPOSED = (
        auto(),
        3006,
        "the frame is blown out",
        "The frame is overexposed relative to the training set.",
        "Restore the lighting and the exposure, or retrain.",
    )
    NO_PART = (auto(), 3007, "no part", "No part was found in the frame.", "Adjust the trigger delay.")
    MULTIPLE_PARTS = (
        auto(),
        3008,
        "more than one part",
        "The frame shows more than one part.",
        "Adjust the trigger delay and the spacing of the parts.",
    )
    PART_TOO_LARGE = (
        auto(),
        3009,
        "larger than any part taught",
        "The foreground exceeds the largest trained part: two parts touch, or the belt is not visible.",
        "Adjust the trigger delay and the spacing of the parts.",
    )
    PART_CUT_OFF = (
        auto(),
        3010,
        "part cut off",
        "The part extends beyond the frame.",
        "Adjust the trigger delay. In free run, check the frame rate and `free_run.travel`.",
    )
    OUTLINE_NOT_FOUND = (
        auto(),
        3011,
        "outline not found",
        "No outline could be fitted to the part.",
        "Clean the belt, and check its contrast with the part.",
    )
    NON_FINITE_SCORE = (
        auto(),
        3012,
        "non-finite score",
        "The model's output for this image is NaN or infinite.",
        "Keep the image, and retrain if it recurs.",
    )
    OUT_OF_FOCUS = (
        auto(),
        3013,
        "out of focus",
        "The image is too blurred for this model to detect its defects.",
        "Clean and focus the lens, and check the exposure time.",
    )
    WHITE_REFERENCE_INVALID = (
        auto(),
        3014,
        "white reference",
        "The white reference is soiled, covered or saturated.",
        "Clean or uncover the reference.",
    )
    SCALE_MISSING = (
        auto(),
        3015,
        "no scale",
        "The rules have limits in mm, and the recipe has no scale.",
        "Calibrate the scale, or set `mm_per_pixel`.",
    )

    # ReasonCategory.ACQUISITION
    LOST_FRAME = (
        auto(),
        4001,
        "lost frame",
        "A frame never arrived, or was overwritten before the inspection finished.",
        "Check the camera's cable, the MTU and the receive buffers.",
    )
    INCOMPLETE_FRAME = (
        auto(),
        4002,
        "incomplete frame",
        "Data was lost between the camera and the PC.",
        "Check the camera's cable, the MTU and the receive buffers.",
    )
    REPEATED_FRAME = (
        auto(),
        4003,
        "repeated frame",
        "The camera's frame counter did not advance.",
        "If it recurs, restart the camera and check its firmware.",
    )
    UNDECODABLE_FRAME = (
        auto(),
        4004,
        "undecodable frame",
        "The frame's pixel format or size is not supported, or does not match the flat field.",
        "Check the pixel format, and recalibrate after a change of geometry.",
    )
    MISSED_TRIGGER = (
        auto(),
        4005,
        "missed trigger",
        "The camera was busy, or did not respond in time.",
        "Shorten the exposure, or increase the spacing of the parts.",
    )
    UNEXPECTED_TRIGGER = (
        auto(),
        4006,
        "unexpected trigger",
        "The PLC sent a trigger, but the config does not expect one.",
        "Set `camera.trigger: software`, or remove `plc_count.enabled: false`.",
    )
    COUNT_MISMATCH = (
        auto(),
        4007,
        "count mismatch",
        "The PLC and the camera counted different parts. Also the alarm `counts`.",
        "Once after a start is normal. Otherwise look for a bouncing photo-eye.",
    )
    FRAME_OUT_OF_SEQUENCE = (
        auto(),
        4008,
        "frame out of sequence",
        "The frame's counter does not match the software trigger.",
        "The stream restarts automatically. If it recurs, look for a second trigger source.",
    )
    CAMERA_SETTINGS_CHANGED = (
        auto(),
        4009,
        "camera settings changed",
        "The frame was exposed during a change of camera settings, or with another recipe's.",
        "Leave a gap between parts at a changeover.",
    )
    OPTICS_FAULT = (
        auto(),
        4010,
        "optics",
        "The image has lost sharpness or brightness, or has a fixed mark.",
        "Clean and focus the lens, and check the lamps.",
    )
    CAMERA_FROZEN = (
        auto(),
        4011,
        "frozen camera",
        "The camera repeats the pixels of an earlier frame.",
        "The camera is reopened. If it recurs, cycle its power.",
    )
    VIEW_MISSING = (
        auto(),
        4012,
        "missing view",
        "One view of the part did not arrive.",
        "Check that camera's trigger and cable.",
    )
    LOST_STRIP = (
        auto(),
        4013,
        "lost strip",
        "A strip of the line scan was lost within this part.",
        "Check the cable, the MTU and the buffers.",
    )
    PART_TOO_LONG = (
        auto(),
        4014,
        "part too long",
        "The part is longer than the line scan's limit.",
        "Space the parts, or raise the limit.",
    )

    # ReasonCategory.PROCESSING
    OVERRUN = (
        auto(),
        5001,
        "overrun",
        "Parts arrive faster than this PC inspects them.",
        "Measure the throughput with `linesvc bench`. Slow the belt or add cores.",
    )
    FRAME_TIMEOUT = (
        auto(),
        5002,
        "late",
        "No frame arrived by the deadline.",
        "Check the camera and its trigger. Lengthen the deadline if the gate allows.",
    )
    INSPECTION_TIMEOUT = (
        auto(),
        5003,
        "late",
        "The worker returned no result by the deadline.",
        "Look for other load on the PC. Lengthen the deadline if the gate allows.",
    )
    PLC_COUNT_TIMEOUT = (
        auto(),
        5004,
        "late",
        "The PLC's count did not arrive by the deadline.",
        "Check the PLC's scan time and `plc_count.window_ms`.",
    )
    LINE_STALLED = (
        auto(),
        5005,
        "late",
        "The line process was not scheduled until after the deadline.",
        "Look for other load on the PC, and for swapping.",
    )
    WORKER_LOST = (
        auto(),
        5006,
        "worker lost",
        "The worker exited or hung during the inspection.",
        "It is restarted automatically. If it recurs, read the log.",
    )
    INSPECTION_FAILED = (
        auto(),
        5007,
        "inspection failed",
        "The inspection raised an unexpected exception.",
        "Report the traceback in the log, with the image.",
    )

    # ReasonCategory.NOT_READY
    STARTING = (
        auto(),
        6001,
        "starting",
        "The daemon is starting and loading the model.",
        "Wait. The first start after an install compiles the kernels, which can take a minute.",
    )
    STOPPING = (
        auto(),
        6002,
        "stopping",
        "The daemon is shutting down.",
        "Start it again when the line is to run.",
    )
    STOPPED = (auto(), 6003, "the line has stopped", "The line process has shut down.", "Start the daemon.")
    NO_HEARTBEAT = (
        auto(),
        6004,
        "silent",
        "The line process sends no heartbeat.",
        "systemd restarts it. If it recurs, read the log.",
    )
    SHADOW_MODE = (
        auto(),
        6005,
        "shadow mode",
        "Parts are inspected and recorded, but not sorted.",
        "Set `shadow: false` when the line is to sort.",
    )
    NO_WORKER = (
        auto(),
        6006,
        "no worker",
        "No worker has the model loaded.",
        "Workers are restarted automatically. If it persists, read the log and check the free memory.",
    )
    NO_RECIPE_SELECTED = (auto(), 6101, "no model", "No recipe is selected.", "Select a recipe.")
    RECIPE_UNAVAILABLE = (
        auto(),
        6102,
        "no model",
        "The selected recipe does not exist, or its file cannot be read.",
        "Select an existing recipe, or restore a backup.",
    )
    RECIPE_NOT_TRAINED = (
        auto(),
        6103,
        "no model",
        "The selected recipe has no active model.",
        "Train the recipe and promote the version, or select another recipe.",
    )
    MODEL_LOAD_FAILED = (
        auto(),
        6104,
        "no model",
        "The model file is missing, corrupt or from a newer release.",
        "Roll back, restore a backup, or copy the model again.",
    )
    MODEL_TOO_SLOW = (
        auto(),
        6105,
        "no model",
        "One inspection takes longer than the deadline allows.",
        "Lengthen the deadline, or use a faster method or PC.",
    )
    UNKNOWN_LANE_GRADE = (
        auto(),
        6106,
        "no model",
        "The recipe's `lanes` name a grade that the model does not have.",
        "Correct the grade's name in the config, or retrain with that grade.",
    )
    INVALID_RULES = (
        auto(),
        6107,
        "no model",
        "The recipe's rules do not fit its model or its calibration.",
        "Correct the rules, or roll them back.",
    )
    CAMERA_STARTING = (auto(), 6201, "camera", "The camera is being opened.", "Wait.")
    CAMERA_FAULT = (
        auto(),
        6202,
        "camera",
        "The camera is missing or disconnected, or its process failed.",
        "Check its cable and power. It reconnects automatically.",
    )
    CAMERA_SETTING_REJECTED = (
        auto(),
        6203,
        "camera",
        "The camera rejected one of the recipe's settings, or its calibration cannot be used.",
        "Correct the setting that the message names, or recalibrate.",
    )

    # ReasonCategory.ALARM
    CONSECUTIVE_REJECTS = (
        auto(),
        7001,
        "reject_run",
        "The number of consecutive rejects reached `rejects_in_a_row`.",
        "Check that the recipe matches the product, then the process upstream.",
    )
    CONSECUTIVE_UNINSPECTED = (
        auto(),
        7002,
        "uninspected_run",
        "The number of consecutive uninspected parts reached `rejects_in_a_row`.",
        "Look up the reason that the alarm quotes.",
    )
    SHADE_DRIFT = (
        auto(),
        7003,
        "shade_drift",
        "The median colour of recent parts has drifted from the reference.",
        "Run a reference tile. If it is off too, check the lamps and the lens; otherwise the process.",
    )
    MODEL_ACTIVATION_FAILED = (
        auto(),
        7101,
        "model",
        "A new version could not be activated, and the previous one is still running.",
        "Correct the cause that the alarm names, and promote the version again.",
    )
    MODEL_RELOAD_FAILED = (
        auto(),
        7102,
        "model",
        "A restarted worker cannot load the active model's file.",
        "Restore the file from a backup, or roll back.",
    )
    TRAINING_SET_UNREADABLE = (
        auto(),
        7103,
        "teaching",
        "A recipe's `teaching` directory cannot be read, so it cannot be retrained.",
        "Correct the path or its permissions, and restart.",
    )
    RULES_ACTIVATION_FAILED = (
        auto(),
        7104,
        "model",
        "New rules were refused, and the previous ones still apply.",
        "Correct the rules as the message says.",
    )
    OPTICS_WARNING = (
        auto(),
        7201,
        "optics",
        "Image quality is degrading. Parts are still inspected.",
        "Clean and focus the lens, and check the lamps.",
    )
    CAMERA_OUTPUT_FAILED = (
        auto(),
        7202,
        "camera pass output, camera ready output",
        "The camera rejected the command for an output pulse.",
        "Check the output lines and timers in the camera's profile.",
    )
    PLC_SILENT = (
        auto(),
        7301,
        "PLC silent",
        "The PLC's heartbeat has not changed within `plc_timeout_ms`.",
        "Check the PLC and its cable.",
    )
    PLC_OVERRUN = (
        auto(),
        7302,
        "PLC overrun",
        "Results were lost because the PLC did not acknowledge them.",
        "Check the PLC's program and poll time.",
    )
    PASS_WITHHELD = (
        auto(),
        7303,
        "PASS withheld",
        "A good part's PASS pulse did not fit in its time window.",
        "Check the window against the deadline and the spacing of the parts.",
    )
    IO_MODULE_FAULT = (
        auto(),
        7304,
        "I/O module",
        "The remote I/O module is unreachable, or failed its watchdog test.",
        "Check its cable, its address and its watchdog setting.",
    )
    PLC_UNREACHABLE = (
        auto(),
        7305,
        "PLC unreachable",
        "The connection to the PLC's data block or tags has failed.",
        "Check the cable, the address and the PLC's settings. It reconnects by itself.",
    )
    BROKER_UNREACHABLE = (
        auto(),
        7306,
        "MQTT broker",
        "The MQTT broker is unreachable, and verdicts are queued.",
        "Check the broker and the login. It reconnects by itself.",
    )
    DISK_SLOW = (
        auto(),
        7401,
        "disk_slow",
        "The disk is too slow, so some images are not stored. Verdicts are not affected.",
        "Use a faster disk, or set `every_part: false`.",
    )
    DISK_FULL = (
        auto(),
        7402,
        "disk_full",
        "Images cannot be written, and none is left to prune. Verdicts are not affected.",
        "Free some disk space.",
    )
    DATABASE_WRITE_FAILED = (
        auto(),
        7403,
        "database",
        "Verdicts cannot be stored, and are queued in memory. Sorting is not affected.",
        "Free some disk space, or check the disk.",
    )
    DATABASE_CORRUPT = (
        auto(),
        7404,
        "database",
        "The database was corrupt, and a new one holds the rows that could be recovered.",
        "Check the disk. Restore a backup for the missing verdicts.",
    )
    PROCESS_FAILED = (
        auto(),
        7501,
        "the name of a process",
        "A child process exited or hung.",
        "It is restarted automatically. If it recurs, read the log.",
    )


NO_MODEL_CODES = frozenset(
    {
        ReasonCode.NO_RECIPE_SELECTED,
        ReasonCode.RECIPE_UNAVAILABLE,
        ReasonCode.RECIPE_NOT_TRAINED,
        ReasonCode.MODEL_LOAD_FAILED,
        ReasonCode.MODEL_TOO_SLOW,
        ReasonCode.UNKNOWN_LANE_GRADE,
        ReasonCode.INVALID_RULES,
    }
)


class Reason(Struct, frozen=True):
    """A code for programs, and a message for people that names the measured value and the limit."""

    code: ReasonCode
    message: str

    def __str__(self) -> str:
        return self.message

    def with_prefix(self, prefix: str) -> "Reason":
        return Reason(self.code, f"{prefix}: {self.message}")


def get_reason_number(code: ReasonCode | None) -> int:
    return code.number if code else NO_REASON_NUMBER
