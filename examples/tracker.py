"""Records a run in Weights & Biases. It needs `pip install wandb`, and with WANDB_MODE=offline no account."""

import wandb

import rainbowx

settings = {"learner.learning_rate": 1e-3}

with wandb.init(project="rainbowx", config=settings, sync_tensorboard=True) as tracked:
    result = rainbowx.train("CartPole-v1", steps=4_000, settings=settings)
    tracked.summary.update(result.summary)
