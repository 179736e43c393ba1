"""Translate one module of the portable subset, for the tests."""

from capnoguard.codegen.runtime.translator.program import Program
from capnoguard.codegen.runtime.translator.source import SourceFile
from capnoguard.codegen.runtime.translator.translation import translate_program


def translate_source(source):
    """Return C that needs only capnoguard_support.h."""
    translation = translate_program(
        Program(["sample"], {"sample": SourceFile("sample.py", source)})
    )
    blocks = [*translation.types, *translation.prototypes, *translation.definitions["sample.py"]]
    return "\n".join(blocks) + "\n"
