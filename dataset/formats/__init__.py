"""One file for each annotation format. Each has what `Format` asks for, and a place in `FORMATS`."""

from ..parsing.file import Format
from . import coco, json_records, karpathy, lines, lists, paragraphs, tables, workbook

# The format that fits a file best reads it. Of equal ones, the first.
FORMATS: list[Format] = [karpathy, coco, paragraphs, lists, json_records, workbook, lines, tables]
