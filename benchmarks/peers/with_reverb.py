"""Reverb's server in a process of its own. Each frame is written once, and an item is the 7 of a 3-step transition."""

import itertools
import multiprocessing

import numpy as np
import reverb
import tensorflow as tf
import work

CHUNK_FRAMES = 8


def serve(ports):
    selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
    signature = {"frames": tf.TensorSpec((7, 84, 84), tf.uint8)}
    table = reverb.Table("t", selectors.Prioritized(0.5), selectors.Fifo(), work.CAPACITY, limiter, signature=signature)
    server = reverb.Server([table])
    ports.put(server.port)
    server.wait()


def replay(frames):
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    server = context.Process(target=serve, args=(ports,), daemon=True)
    server.start()
    address = f"localhost:{ports.get()}"
    client, before = reverb.Client(address), work.resident_bytes(server.pid)
    episodes = np.load(frames).swapaxes(0, 1)
    with client.trajectory_writer(num_keep_alive_refs=2 * CHUNK_FRAMES) as writer:
        writer.configure((), num_keep_alive_refs=2 * CHUNK_FRAMES, max_chunk_length=CHUNK_FRAMES)
        for episode in itertools.islice(itertools.cycle(episodes), work.CAPACITY // (episodes.shape[1] - 6) + 1):
            for step, frame in enumerate(episode):
                writer.append(frame)
                if step >= 6:
                    writer.create_item("t", 1.0, {"frames": writer.history[-7:]})
            writer.end_episode()
    stored = work.resident_bytes(server.pid) - before

    items = reverb.TrajectoryDataset.from_table_signature(address, "t", 2 * work.REPLAY_BATCH)
    batches = items.batch(work.REPLAY_BATCH).prefetch(2).as_numpy_iterator()

    def sample():
        batch = next(batches)  # both stacks are views of its 7 frames
        client.mutate_priorities(
            "t", dict(zip(batch.info.key.tolist(), work.priorities(work.REPLAY_BATCH), strict=True))
        )
        return work.REPLAY_BATCH

    return {"samples_per_second": work.per_second(sample), "bytes_per_transition": stored / work.CAPACITY}


if __name__ == "__main__":
    work.main(replay)
