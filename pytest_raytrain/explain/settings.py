"""The settings with which an operator would run more tasks at once."""

from pytest_raytrain.explain.pipeline import Limit, Pipeline
from pytest_raytrain.model.explanation import Settings

# Ray queues several tasks on the first actor that is ready, so with one each the others would idle.
_TASKS_A_WORKER = 4


def has_too_few_blocks(pipeline: Pipeline, runner: Limit) -> bool:
    """Returns whether all its tasks of a job run at once, so that a further worker would idle."""
    operator = runner.operator
    if not (operator and operator.tasks and pipeline.starts):
        return False
    return round(operator.tasks / pipeline.starts) <= round(runner.lanes)


def more_lanes(runner: Limit) -> int:
    """Returns as many tasks as its settings allow already, or else twice those that it runs."""
    assert runner.operator
    lanes, allowed = round(runner.lanes), round(runner.operator.most_tasks or 0)
    return allowed if allowed > lanes else 2 * lanes


def more_tasks(pipeline: Pipeline, runner: Limit) -> int | None:
    """Returns the tasks of a job that would keep `more_lanes` busy, where it has too few."""
    if not has_too_few_blocks(pipeline, runner):
        return None
    count, blocks = more_lanes(runner), _blocks_in(pipeline, runner)
    return min(blocks, _TASKS_A_WORKER * count) if blocks >= count else _TASKS_A_WORKER * count


def _blocks_in(pipeline: Pipeline, runner: Limit) -> int:
    assert runner.operator
    return round((runner.operator.blocks_in or 0) / pipeline.starts)


def needs_cpus(runner: Limit) -> bool:
    """Returns whether `more_lanes` would reserve more of Ray's CPUs than are free."""
    operator, count = runner.operator, more_lanes(runner)
    assert operator
    if count <= round(operator.most_tasks or 0):
        return False
    if operator.fixed_pool:  # The other operators' tasks need some too.
        return runner.lanes * operator.num_cpus >= operator.free_cpus
    return count * operator.num_cpus > operator.free_cpus - operator.kept_cpus


def settings_for_more_lanes(pipeline: Pipeline, runner: Limit) -> Settings:
    operator, count = runner.operator, more_lanes(runner)
    assert operator
    size = batch_size = blocks = None
    if operator.size and operator.fixed_pool and count > round(operator.most_tasks or 0):
        size = 2 * round(operator.size)  # An actor may run several tasks at once.
    elif operator.size and not operator.fixed_pool and count > operator.size:
        size = count
    if tasks := more_tasks(pipeline, runner):
        if operator.rows_in and _blocks_in(pipeline, runner) >= tasks:
            # Ray joins blocks into one task until they hold a batch.
            batch_size = max(1, round(operator.rows_in / pipeline.starts) // tasks)
        else:
            blocks = tasks
    num_cpus = operator.num_cpus / 2 if needs_cpus(runner) else None
    return Settings(size=size, num_cpus=num_cpus, batch_size=batch_size, blocks=blocks)
