"""Import and export of a recipe's labels, as datasets that `linesvc train` reads."""

from linesvc.services.label_import_export.conversion import convert_to_sample, escape_directory_name
from linesvc.services.label_import_export.exporter import export_coco, export_labels
from linesvc.services.label_import_export.importer import import_labels, import_training_set

__all__ = [
    "convert_to_sample",
    "escape_directory_name",
    "export_coco",
    "export_labels",
    "import_labels",
    "import_training_set",
]
