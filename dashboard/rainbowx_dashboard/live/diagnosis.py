"""Names what holds a run back, from how much of its time each role works.

The limiter ties the roles together, so the slowest works nearly always and the others wait for it.
If all of them mostly wait, the time goes into moving messages.
"""

from typing import Any

from rainbowx_core.settings import Settings

BUSY = 0.5


def diagnose(
    row: dict[str, Any], table: list[dict[str, Any]], settings: Settings, transport_away: bool = False
) -> tuple[str, str]:
    """The bottleneck, and one sentence for the user."""
    if transport_away:
        return "transport", "Redis is away or refuses writes, and every role waits for it."
    for role, part, subject in (
        ("learner", "learner", "The learner"),
        ("replay", "replay", "The replay service"),
        ("actor", "actors", "Every actor"),
    ):
        members = [member for member in table if member["role"] == role]
        if not members:
            return part, f"Starting: waiting for {'an actor' if role == 'actor' else subject.lower()}."
        if not any(member["alive"] for member in members):
            silence = min(member["silence"] for member in members)
            return part, f"{subject} has been silent for {silence:.0f} s, and the run waits for it."
    if row["replay_size"] < settings.replay.min_size:
        share = row["replay_size"] / settings.replay.min_size
        return "actors", f"Warming up: the actors have filled {share:.0%} of replay.min_size, and the learner waits."

    busy = {part: row[f"{part}_busy"] for part in ("learner", "actors", "replay")}
    if settings.replay.samples_per_insert == 0 and busy["learner"] > 0.8:
        return "learner", "The limiter is off, so the actors and the learner each run as fast as they can."
    part = max(busy, key=lambda part: busy[part])
    one_process = len({(member["host"], member["pid"]) for member in table}) == 1
    if busy[part] < BUSY and not one_process:
        return "transport", (
            f"The transport is the bottleneck, since no role works more than {busy[part]:.0%} of the time: "
            "raise actor.block_steps and learner.batches_per_request to send fewer, larger messages."
        )
    if part == "actors":
        return part, (
            f"The actors are the bottleneck, and the learner waits {1 - busy['learner']:.0%} of the time: "
            "add more with --actors, or raise replay.samples_per_insert."
        )
    if part == "replay":
        return part, (
            f"The replay service is the bottleneck, working {busy[part]:.0%} of the time: give it its own core "
            "and a fast disk, or raise actor.block_steps and learner.batches_per_request."
        )
    relief = "raise learner.batch_size" if "gpu_busy" in row else "use a GPU with --device cuda"
    return part, (
        f"The learner is the bottleneck, and the actors wait {1 - busy['actors']:.0%} of the time: "
        f"{relief}, or lower replay.samples_per_insert."
    )
