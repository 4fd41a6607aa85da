"""Searches for a learning rate with Optuna, and prunes the trials that fall behind.

Usage, after `pip install optuna`: optuna_search.py [TRIALS]
"""

import sys

import optuna

import rainbowx

STEPS, EVERY = 6_000, 1_000


def objective(trial):
    def prune(progress):
        if evaluation := progress.evaluation:
            trial.report(evaluation["mean_return"], evaluation["env_steps"] // EVERY)
            if trial.should_prune():
                raise optuna.TrialPruned  # the run is saved, and then train() raises this

    settings = {
        "learner.learning_rate": trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True),
        "eval.every_steps": EVERY,
        "eval.min_steps": 500,
    }
    return rainbowx.train("CartPole-v1", steps=STEPS, settings=settings, callbacks=[prune], serial=True).best_return


study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
study.enqueue_trial({"learning_rate": 1e-3})  # the default, to compare with
study.enqueue_trial({"learning_rate": 1e-6})
study.optimize(objective, n_trials=int(sys.argv[1]) if len(sys.argv) > 1 else 12)
print("Trials:", *(trial.state.name for trial in study.trials))
print("Best:", study.best_params, study.best_value)
