"""The drugs that a dose may name. The console, the datasets and the models all read this table."""

# The name, which ends in the unit; the minimum and maximum of one bolus, in units of the last
# decimal; and the number of decimals. A drug's code in the core is its row index.
_DRUG_ROWS = (
    ("midazolam_mg", 50, 20000, 3),
    ("fentanyl_ug", 1, 500, 0),
    ("propofol_mg", 10, 4000, 1),
    ("ketamine_mg", 10, 5000, 1),
    ("dexmedetomidine_ug", 10, 2000, 1),
    ("remifentanil_ug", 10, 3000, 1),
    ("alfentanil_ug", 10, 3000, 0),
    ("remimazolam_mg", 5, 200, 1),
    ("etomidate_mg", 5, 400, 1),
    ("morphine_mg", 1, 300, 1),
    ("pethidine_mg", 10, 2000, 1),
    ("other_drugs", 1, 9, 0),  # the number of drugs given that are not listed here
)
DRUG_NAMES = tuple(row[0] for row in _DRUG_ROWS)  # a MicroPython dictionary has no order
DRUGS = {row[0]: row[1:] for row in _DRUG_ROWS}
STUDY_DRUGS = ("midazolam_mg", "fentanyl_ug")

del _DRUG_ROWS  # frees its heap
