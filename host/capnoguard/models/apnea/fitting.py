"""Fit the device's models and their delay tables to all patients of a cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from capno.scoring.apnea_model import ADULT_AGE_YEARS
from capno.scoring.drugs import DRUGS, STUDY_DRUGS
from capnoguard.codegen import Model
from capnoguard.errors import InputError
from capnoguard.models.apnea import compact, policy
from capnoguard.models.apnea.cross_validation import (
    Candidate,
    Learner,
    check_sample_size,
    fit_and_predict,
)
from capnoguard.models.apnea.custom_estimator import CustomEstimator
from capnoguard.models.apnea.events import Cohort, Events
from capnoguard.models.apnea.fitted import PretrainedModel, select_scorable_events
from capnoguard.models.driver import check_budget
from capnoguard.models.kind import TrainingOptions

_OUTPUT_DESCRIPTION = "the probability that the apnea lasts 30 s or more"
# A model supports a drug or an age group only if this many training patients represent it.
_MIN_PATIENTS_PER_GROUP = 5


@dataclass
class FittingResult:
    models: list[PretrainedModel] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)  # one for each model that was fitted
    notices: list[str] = field(default_factory=list)


def create_learners(events: Events, options: TrainingOptions) -> list[Learner]:
    """Return the learners of a new run, in the device's order of preference."""
    if options.estimator is not None:
        custom = CustomEstimator(options.estimator, options.inputs)
        if custom.name == "capnogram":
            return [custom]
        return [custom, compact.CAPNOGRAM]
    # `drug_effect_mg` covers only STUDY_DRUGS, so each other drug's total becomes an input.
    constraints = dict(compact.FULL.constraints)
    for drug in _find_supported_drugs(events.select_complete(compact.FULL.inputs)):
        if drug not in STUDY_DRUGS:
            constraints[drug] = compact.UNCONSTRAINED
    return [replace(compact.FULL, constraints=constraints), compact.CAPNOGRAM]


def fit_models(
    learners: Sequence[Learner], cohort: Cohort, warning_s: float, options: TrainingOptions
) -> FittingResult:
    """Fit each learner, with a delay table for a mean warning of `warning_s`.

    With too little data, the `full` model is omitted (or unchanged, when retuning) with a notice.
    Raise `InputError` if there is too little for the `capnogram` model or a custom estimator.
    """
    result = FittingResult()
    for learner in learners:
        constants = _build_population_constants(learner, cohort.events)
        events = select_scorable_events(cohort.events, learner.name, learner.inputs, constants)
        problem = check_sample_size(events)
        if problem is None:
            variant, model = _fit_within_budget(learner, events, warning_s, constants, options)
            result.models.append(PretrainedModel(model))
            fit_fold = partial(fit_and_predict, variant, warning_s)
            result.candidates.append(Candidate(variant.name, events, fit_fold))
            continue
        if learner.name == "capnogram" or isinstance(learner, CustomEstimator):
            raise InputError(
                f"{cohort.format_site_paths()}: cannot fit the {learner.name} model; {problem}"
            )
        if isinstance(learner, PretrainedModel):
            result.models.append(learner)
            outcome = "keeps its delays"
        else:
            outcome = "was not fitted"
        result.notices.append(
            f"The full model {outcome}. It needs the patient's details and a dose before the "
            f"apnea's onset. Among the apneas that have them, {problem}."
        )
    return result


def _fit_within_budget(
    learner: Learner,
    events: Events,
    warning_s: float,
    constants: Mapping[str, Any],
    options: TrainingOptions,
) -> tuple[Learner, Model]:
    """Return the largest variant of `learner` within the memory budget, and its integer model.

    Only a `ForestConfig` has smaller variants. Raise `CheckFailed` if no variant fits the budget.
    """
    variants: Sequence[Learner] = [learner]
    if isinstance(learner, compact.ForestConfig):
        variants = learner.list_size_variants()
    for variant in variants:
        estimator, held_out_probabilities = variant.fit(events, options.seed)
        table_ms = policy.fit_delay_table_ms(held_out_probabilities, events.duration_s, warning_s)
        # SIMULATED and STANDS_ALONE are set later. They are included here to count their size.
        all_constants = {"SIMULATED": 0, "STANDS_ALONE": 0, **constants, "DELAYS_MS": table_ms}
        model = variant.convert(estimator, events)
        model = model.copy_with(constants=all_constants, meaning=_OUTPUT_DESCRIPTION)
        if model.cost().fits(options.max_flash, options.max_ram):
            break
    check_budget([model], options)
    return variant, model


def _build_population_constants(learner: Learner, events: Events) -> Mapping[str, Any]:
    """Return the constants `AGE_YEARS` and `DRUGS`, which limit the patients that a model scores.

    A pretrained model keeps all the constants that it has.
    """
    if isinstance(learner, PretrainedModel):
        return learner.model.constants
    complete_events = events.select_complete(learner.inputs)
    constants: dict[str, Any] = {"AGE_YEARS": _find_supported_ages(complete_events)}
    if learner.name == "full":
        constants["DRUGS"] = _find_supported_drugs(complete_events)
    return constants


def _find_supported_ages(events: Events) -> tuple[int, int]:
    """Return the minimum and maximum supported age in years. An unknown age counts as adult."""
    min_adult_years, max_adult_years = ADULT_AGE_YEARS
    age_years = events.get_feature_values(["age_years"])[:, 0]
    is_child = age_years < min_adult_years
    if events[is_child].patient_count < _MIN_PATIENTS_PER_GROUP:
        return min_adult_years, max_adult_years
    min_child_years = int(age_years[is_child].min())
    if events[~is_child].patient_count < _MIN_PATIENTS_PER_GROUP:
        return min_child_years, min_adult_years - 1
    return min_child_years, max_adult_years


def _find_supported_drugs(events: Events) -> tuple[str, ...]:
    """Return the named drugs that at least `_MIN_PATIENTS_PER_GROUP` patients received."""
    drugs = []
    for drug in DRUGS:
        if drug == "other_drugs":
            continue
        has_drug = events.get_feature_values([drug])[:, 0] > 0
        if events[has_drug].patient_count >= _MIN_PATIENTS_PER_GROUP:
            drugs.append(drug)
    return tuple(drugs)
