"""The HTML report of `train apnea` and `evaluate`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S
from capnoguard.evaluation import plots
from capnoguard.evaluation.estimates import PatientBootstrap
from capnoguard.evaluation.metrics import compute_mean_fold_auroc
from capnoguard.evaluation.report import Report, format_number
from capnoguard.models.apnea import charts, paper, policy
from capnoguard.models.apnea.cohort_table import add_cohort_section
from capnoguard.models.apnea.model_card import add_importance_section, add_model_card
from capnoguard.models.apnea.predictions import Predictions, create_timer_predictions
from capnoguard.models.apnea.results import EvaluationResults

_TREAT_ALL_LABEL = "Always alarm at 15 s"
_TREAT_NONE_LABEL = "Always wait until 30 s"
_NET_BENEFIT_THRESHOLDS = (0.3, 0.4, 0.5, 0.7, 0.8)
# (feature, cutoff, label below the cutoff, label at or above the cutoff)
_SUBGROUPS = (
    ("female", 1, "Male", "Female"),
    ("age_years", 70, "Under 70 years", "70 years or more"),
    ("bmi", 30, "BMI under 30", "BMI of 30 or more"),
    ("sleep_apnea", 1, "No sleep apnea", "Sleep apnea"),
    ("first_event", 1, "Subsequent apneas", "The patient's first apnea"),
)


def build_report(title: str, results: EvaluationResults) -> Report:
    """Return the report: the acceptance test results and the notices first, then the metrics."""
    report = Report(title)
    for notice in (*results.acceptance_statements, *results.notices):
        report.add_notice(notice)
    # The curves are undefined for a model whose events all have the same outcome.
    models = [model for model in results.predictions if 0 < model.events.prolonged.mean() < 1]
    if models:
        _add_policy_section(report, results, models)
        _add_discrimination_section(report, results.bootstrap, models)
        _add_decision_curve_section(report, results.bootstrap, models)
    _add_subgroup_section(report, results)
    add_cohort_section(report, results.cohort)
    add_importance_section(report, results.models, results.cohort.events)
    add_model_card(report, results.models, results.cohort.events)
    return report


def _select_main_models(models: Sequence[Predictions]) -> list[Predictions]:
    """Return the device's models and the paper's best model, its random forest."""
    return [model for model in models if model.is_device_model or model.model_name == paper.FOREST]


def _apply_policies(models: Sequence[Predictions]) -> list[Predictions]:
    """Return the device's models with the `smart` policy, then the main models with `gate`."""
    policies = []
    for model in models:
        if model.is_device_model:
            policies.append(replace(model, model_name=f"smart, {model.model_name}"))
    for model in _select_main_models(models):
        delays_s = policy.compute_threshold_delays_s(model.probabilities)
        policies.append(replace(model, model_name=f"gate, {model.model_name}", delays_s=delays_s))
    return policies


def _add_policy_section(
    report: Report, results: EvaluationResults, models: Sequence[Predictions]
) -> None:
    policies = _apply_policies(models)
    policy_metrics = {
        predictions.model_name: predictions.estimate_policy_metrics(results.bootstrap)
        for predictions in policies
    }
    timer_metrics = {}
    for delay_s in range(MIN_SCORED_APNEA_S, PROLONGED_APNEA_S + 1):
        timer = create_timer_predictions(results.device_predictions.events, delay_s)
        timer_metrics[delay_s] = timer.estimate_policy_metrics(results.bootstrap)

    report.add_heading("Warning and nuisance")
    report.add_figure(
        charts.plot_trade_off(timer_metrics, policy_metrics),
        "Lower and further right is better. Warning is the mean time from the alarm to the 30 s "
        "mark, for prolonged apneas (30 s or more). Nuisance is the fraction of apneas of 15 to "
        "29 s that raise an alarm; the bars are 95% intervals. Smoothing spreads each duration "
        "uniformly over ±2.5 s, because manually annotated durations cluster at multiples of 5 s.",
    )
    compared = [*policies, results.timer_predictions]
    report.add_table(
        ("Policy", "Warning (s)", "Unwarned", "Nuisance", "Smoothed nuisance", "Alarms per hour"),
        [_format_policy_row(predictions, results) for predictions in compared],
        f"{results.method} Parentheses give 95% intervals from a bootstrap over patients. The "
        "smart policy maps the probability to a delay of 15 to 25 s. The gate policy alarms at "
        f"15 s if the probability is at least {policy.PROBABILITY_THRESHOLD}, and otherwise at "
        "30 s. Unwarned is the fraction of prolonged apneas with no alarm before 30 s. Alarms per "
        "hour counts one alarm for each apnea that raises any, including prolonged apneas, over "
        f"{results.cohort.monitored_hours:.1f} monitored hours.",
    )


def _format_policy_row(predictions: Predictions, results: EvaluationResults) -> list[str]:
    metrics = predictions.estimate_policy_metrics(results.bootstrap)
    alarm_fraction = (predictions.events.duration_s >= predictions.delays_s).mean()
    alarms_per_hour = alarm_fraction * len(results.cohort.events) / results.cohort.monitored_hours
    return [
        predictions.model_name,
        metrics.warning_s.to_text(decimals=1),
        metrics.unwarned.to_text(),
        metrics.nuisance.to_text(),
        metrics.smoothed_nuisance.to_text(),
        format_number(alarms_per_hour, decimals=1),
    ]


def _add_discrimination_section(
    report: Report, bootstrap: PatientBootstrap, models: Sequence[Predictions]
) -> None:
    curves = {model.model_name: model.pool_repeats() for model in models}
    report.add_heading("Discrimination and calibration")
    _add_discrimination_table(report, bootstrap, models)
    report.add_figure(
        plots.plot_roc_and_calibration(curves),
        "Left: ROC curves. Right: calibration curves, smoothed with LOESS.",
    )
    report.add_figure(
        plots.plot_threshold_metrics(curves),
        "Sensitivity, specificity, and positive and negative predictive value (PPV, NPV) at each "
        "probability threshold.",
    )
    _add_threshold_table(report, bootstrap, models)


def _add_discrimination_table(
    report: Report, bootstrap: PatientBootstrap, models: Sequence[Predictions]
) -> None:
    header = ["Model", "Apneas", "AUROC, pooled", "Brier score", "Mean predicted minus observed"]
    caption = ""
    paper_forest = next((model for model in models if model.model_name == paper.FOREST), None)
    if paper_forest is not None:
        header += ["AUROC, mean over folds (SE)", f"Pooled AUROC minus {paper.FOREST}"]
        caption = (
            "Conway et al., JMIR Perioperative Medicine 2021;4(2):e29200, report a mean AUROC over "
            "folds of 0.66 (SE 0.03) for their random forest, and lower values for their other "
            "models. Differences are paired, on the apneas that both models score."
        )
    rows = []
    for model in models:
        errors = model.probabilities - model.events.prolonged
        row = [
            model.model_name,
            len(model.events),
            model.estimate_auroc(bootstrap).to_text(decimals=3),
            model.estimate_brier_score(bootstrap).to_text(decimals=3),
            bootstrap.estimate_mean(model.events.patients, errors).to_text(decimals=3),
        ]
        if paper_forest is not None:
            row += _format_paper_comparison(model, paper_forest, bootstrap)
        rows.append(row)
    report.add_table(header, rows, caption)


def _format_paper_comparison(
    model: Predictions, paper_forest: Predictions, bootstrap: PatientBootstrap
) -> list[str]:
    """Return two cells: the mean per-fold AUROC, and the AUROC difference from `paper_forest`."""
    if model.folds is None:
        return []
    mean_auroc, standard_error = compute_mean_fold_auroc(
        model.events.prolonged, model.probabilities, model.folds
    )
    fold_cell = f"{format_number(mean_auroc)} ({format_number(standard_error)})"
    if model is paper_forest:
        return [fold_cell, ""]
    model_auroc = model.select_common_events(paper_forest).estimate_auroc(bootstrap)
    forest_auroc = paper_forest.select_common_events(model).estimate_auroc(bootstrap)
    return [fold_cell, (model_auroc - forest_auroc).to_text(decimals=3)]


def _add_threshold_table(
    report: Report, bootstrap: PatientBootstrap, models: Sequence[Predictions]
) -> None:
    threshold = policy.PROBABILITY_THRESHOLD
    metric_names = ("Sensitivity", "Specificity", "PPV", "NPV")
    rows = []
    for model in models:
        estimates = bootstrap.estimate_threshold_metrics(
            model.events.patients, model.events.prolonged, model.probabilities, threshold
        )
        rows.append([model.model_name, *(estimates[name].to_text() for name in metric_names)])
    report.add_table(("Model", *metric_names), rows, f"At a probability threshold of {threshold}.")


def _add_decision_curve_section(
    report: Report, bootstrap: PatientBootstrap, models: Sequence[Predictions]
) -> None:
    main_models = _select_main_models(models)
    figure = plots.plot_decision_curves(
        {model.model_name: model.pool_repeats() for model in main_models},
        min(_NET_BENEFIT_THRESHOLDS),
        max(_NET_BENEFIT_THRESHOLDS),
        _TREAT_ALL_LABEL,
        _TREAT_NONE_LABEL,
    )
    report.add_heading("Decision curves")
    report.add_figure(
        figure,
        "Net benefit of an alarm at 15 s when the probability is at or above the threshold. "
        "Conway et al. found their random forest better than always alarming at thresholds of 0.3 "
        "to 0.5, and worse than always waiting at 0.7 to 0.8.",
    )

    first_model = main_models[0]
    certainty = np.ones((1, len(first_model.events)))
    treat_all = replace(first_model, model_name=_TREAT_ALL_LABEL, probabilities=certainty)
    rows = []
    for model in (*main_models, treat_all):
        events = model.events
        estimates = bootstrap.estimate_net_benefit(
            events.patients, events.prolonged, model.probabilities, _NET_BENEFIT_THRESHOLDS
        )
        rows.append([model.model_name, *(estimate.to_text() for estimate in estimates)])
    report.add_table(
        ("Threshold", *map(str, _NET_BENEFIT_THRESHOLDS)),
        rows,
        "Net benefit at each threshold. Always waiting until 30 s has a net benefit of 0.",
    )


def _add_subgroup_section(report: Report, results: EvaluationResults) -> None:
    predictions = results.device_predictions
    groups = {}
    for site, patient_ids in results.cohort.sites.items():
        groups[f"Site {site}"] = predictions.select_patients(patient_ids)
    for feature, cutoff, lower_label, upper_label in _SUBGROUPS:
        values = predictions.events.get_feature_values([feature])[:, 0]
        # A missing value is NaN, which is in neither subgroup.
        groups[lower_label] = predictions[values < cutoff]
        groups[upper_label] = predictions[values >= cutoff]

    rows = []
    for label, group in groups.items():
        if len(group.events) == 0:
            continue
        metrics = group.estimate_policy_metrics(results.bootstrap)
        auroc = group.estimate_auroc(results.bootstrap).to_text()
        warning_s = metrics.warning_s.to_text(decimals=1)
        rows.append([label, group.events, auroc, warning_s, metrics.smoothed_nuisance.to_text()])
    report.add_heading("Sites and subgroups")
    report.add_table(
        ("Group", "Apneas", "AUROC", "Warning (s)", "Smoothed nuisance"),
        rows,
        "Each apnea is scored by the model that the device would use. The intervals are not "
        "corrected for multiple comparisons, so some groups will differ by chance.",
    )
