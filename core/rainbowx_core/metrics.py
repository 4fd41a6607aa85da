"""Every metric, defined once. The status line, the page, Prometheus, TensorBoard and the docs draw on this."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    meaning: str
    total: bool = False  # counts up from the run's beginning

    @property
    def prometheus(self) -> str:
        return f"rainbowx_{self.name}" + ("_total" if self.total else "")


_METRICS = [
    Metric("wall_seconds", "elapsed", "s", "Time from process start, summed over resumes.", total=True),
    Metric("env_steps", "steps", "steps", "Agent steps that have reached the replay.", total=True),
    Metric("frames", "frames", "frames", "Atari only: emulator frames, four to a step.", total=True),
    Metric("episodes", "episodes", "episodes", "Training episodes that have ended in those steps.", total=True),
    Metric("updates", "updates", "updates", "Gradient steps behind the learner's weights.", total=True),
    Metric("lost_updates", "lost", "updates", "Updates undone by going back to a checkpoint.", total=True),
    Metric("samples", "samples", "samples", "Transitions that those updates trained on.", total=True),
    Metric("restarts", "restarts", "restarts", "Processes that died or hung and were started again.", total=True),
    Metric("dropped_messages", "dropped", "messages", "Messages that were repeated, malformed or foreign.", total=True),
    Metric("env_steps_per_second", "steps/s", "steps/s", "Agent steps taken by all actors."),
    Metric("frames_per_second", "frames/s", "frames/s", "Atari only: emulator frames played by all actors."),
    Metric("inserts_per_second", "inserts/s", "transitions/s", "Transitions stored by the replay service."),
    Metric("samples_per_second", "samples/s", "samples/s", "Transitions trained on."),
    Metric("updates_per_second", "updates/s", "updates/s", "Gradient steps."),
    Metric("broadcasts_per_second", "weights/s", "versions/s", "Versions of the weights published."),
    Metric("ratio", "ratio", "samples/insert", "Recent samples per inserted transition."),
    Metric("target_ratio", "target", "samples/insert", "`replay.samples_per_insert`, unless the limiter is off."),
    Metric("replay_size", "size", "transitions", "Transitions in the replay."),
    Metric("replay_fill", "replay", "share", "The replay's size over its capacity."),
    Metric("replay_bytes", "service", "bytes", "The service's frames, columns and tree."),
    Metric("cache_bytes", "learner's cache", "bytes", "The learner's cache of frames."),
    Metric("sample_age", "sample age", "steps", "Steps inserted since a sampled transition was, on average."),
    Metric("policy_lag", "lag", "updates", "How far the weights behind a block trail the learner's at its insert."),
    Metric("block_queue", "blocks", "messages", "Blocks that wait for the replay service."),
    Metric("request_queue", "requests", "messages", "Requests that wait for the replay service."),
    Metric("reply_queue", "replies", "messages", "Replies that wait for the learner."),
    Metric("actors", "actors", "processes", "Actors with a recent heartbeat."),
    Metric("envs", "environments", "environments", "Copies of the environment that those actors step."),
    Metric("actors_busy", "actors", "share", "Time that the actors work and do not wait, on average."),
    Metric("replay_busy", "replay", "share", "Time that the replay service works and does not wait."),
    Metric("learner_busy", "learner", "share", "Time that the learner works and does not wait."),
    Metric("cpu_cores", "CPU", "cores", "Processor time of all roles, per second."),
    Metric("memory_bytes", "host", "bytes", "Resident memory of all roles."),
    Metric("gpu_busy", "GPU", "share", "Time that the GPU spends on updates."),
    Metric("gpu_memory_bytes", "GPU", "bytes", "GPU memory that the learner has reserved."),
    Metric("train_return", "return", "reward", "Mean unclipped return of the last 100 training episodes."),
    Metric("eval_return", "eval", "reward", "Mean unclipped return of the latest evaluation."),
    Metric("best_return", "best", "reward", "The evaluation return of the best weights."),
    Metric("loss", "loss", "loss", "Importance-weighted loss of a recent batch."),
    Metric("q_mean", "Q", "reward", "Mean Q-value of the actions taken in a recent batch."),
    Metric("priority_mean", "priority", "priority", "Mean new priority of a recent batch, before the exponent."),
    Metric("clipped", "clipped", "share", "Of a recent batch's targets, what lies outside a fixed `agent.support`."),
    Metric("noise_scale", "noise", "weight", "Mean size of the noise parameters in the output layers."),
    Metric("progress", "progress", "share", "How far the run is toward its nearest limit of steps or minutes."),
    Metric("remaining_seconds", "left", "s", "Time to that limit at the current rate."),
]
METRICS = {metric.name: metric for metric in _METRICS}

BOTTLENECKS = ("actors", "replay", "learner", "transport")
