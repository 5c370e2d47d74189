"""Settings as the arguments that a user would write."""

from pytest_raytrain.model.explanation import Settings, Workers

_USERS_FUNCTIONS = ("Map(", "MapBatches(", "FlatMap(", "Filter(")


def arguments(stage: str, workers: Workers | None, settings: Settings | None) -> str:
    """Returns an empty text for a stage that takes no such arguments, such as a shuffle's."""
    if settings is None:
        return ""
    size, blocks, num_cpus = settings.size, settings.blocks, settings.num_cpus
    if stage.startswith(_USERS_FUNCTIONS):
        pool = "ActorPoolStrategy" if workers == "actor" else "TaskPoolStrategy"
        # Only map_batches has a batch size. What else joins blocks is fused with one.
        batch = "batch_size" if stage.startswith("MapBatches(") else "the fused batch_size"
        texts = [
            size and f"compute={pool}(size={size})",
            num_cpus and f"num_cpus={num_cpus:.3g}",
            settings.batch_size and f"{batch}={settings.batch_size}",
            blocks and f"repartition({blocks}) before it",
        ]
    elif stage.startswith("Read"):
        texts = [
            size and f"concurrency={size}",
            num_cpus and f"num_cpus={num_cpus:.3g}",
            blocks and f"override_num_blocks={blocks}",
        ]
    else:
        return ""
    return " and ".join(text for text in texts if text)
