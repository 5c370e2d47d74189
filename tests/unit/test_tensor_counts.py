"""Counting torch's work, against figures that follow from the shapes."""

import multiprocessing

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from pytest_raytrain.measure.batches import time_call
from pytest_raytrain.measure.counting.tensors import add_mapped_work
from pytest_raytrain.measure.counting.totals import new_totals
from pytest_raytrain.measure.counting.work import counted_pass, of_a_start
from pytest_raytrain.measure.events import Events, FoundLoader, Pass
from pytest_raytrain.measure.ranks.first_steps import FirstStepsCounter
from pytest_raytrain.process.tensors.work import TensorStep, TensorWork
from pytest_raytrain.ray_compat.datasets.steps import Step

pytestmark = pytest.mark.skipif(
    not hasattr(TorchDispatchMode, "ignore_compile_internals"), reason="this torch is not counted"
)


def counts_of(work):
    return counted_pass(lambda: time_call(work, lambda _: 1)).counts


def values_of(work):
    return {name.removeprefix("tensor_"): count.value for name, count in counts_of(work).items()}


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_layer_has_its_operation_bytes_flops_and_place_in_any_mode(context):
    layer, rows = nn.Linear(8, 4), torch.ones(16, 8)

    def forward():
        with context():
            return layer(rows).view(-1)

    assert values_of(forward) == {"operations": 1, "bytes": 256, "flops": 1024, "reads": 0}
    ((name, place),) = counts_of(forward)["tensor_bytes"].places.items()
    assert name == "addmm in Linear of forward"
    assert place.line == f"{__file__}:{forward.__code__.co_firstlineno + 2}"


def test_fused_attention_has_the_flops_of_attention_by_hand_and_far_fewer_bytes():
    queries = torch.randn(1, 2, 128, 8)
    fused = values_of(lambda: nn.functional.scaled_dot_product_attention(queries, queries, queries))
    by_hand = values_of(lambda: (queries @ queries.mT).softmax(-1) @ queries)
    assert fused["flops"] == pytest.approx(by_hand["flops"])
    assert by_hand["bytes"] > 20 * fused["bytes"]


def test_an_operation_in_place_writes_as_much_as_one_that_is_not():
    values = torch.ones(100)
    assert values_of(values.relu_) == values_of(values.relu)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_inference_mode_runs_the_kernels_that_it_would_run_uncounted(mode):
    images, made = torch.randn(1, 3, 8, 8), []

    def enlarge(context):
        with context():
            made.append(nn.functional.interpolate(images, scale_factor=2, mode=mode))

    assert values_of(lambda: enlarge(torch.inference_mode)) == values_of(
        lambda: enlarge(torch.no_grad)
    )
    enlarge(torch.inference_mode)
    assert torch.equal(made[0], made[2])


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_keep_their_own_kernels(layout):
    layer, made = nn.Linear(4, 2), []
    rows = torch.nested.nested_tensor([torch.ones(3, 4), torch.ones(5, 4)], layout=layout)
    with torch.inference_mode():
        counts_of(lambda: made.append(layer(rows)))
    assert [part.shape for part in made[0].unbind()] == [(3, 2), (5, 2)]


def test_a_write_by_index_has_the_bytes_of_a_write_to_a_slice():
    table, rows, places = torch.zeros(1000, 64), torch.ones(8, 64), torch.arange(8)
    for write in (
        lambda: table.__setitem__(slice(8), rows),
        lambda: table.__setitem__(places, rows),
        lambda: table.index_add_(0, places, rows),
    ):
        assert values_of(write)["bytes"] == 8 * 64 * 4


def of_calls(*rows, can_be_repeated=True):
    calls = [TensorStep(part, {("mm", None): TensorWork(operations=10)}) for part in rows]
    step, totals = Step(name="Map", kind="map", tensor_steps=calls, batch_rows=256), new_totals()
    add_mapped_work(totals, step, 2560, can_be_repeated=can_be_repeated)
    return totals["tensor_operations"].value, totals["tensor_operations"].error


def test_a_mapped_functions_operations_are_sure_only_from_a_full_batch_that_loads_nothing():
    assert of_calls(256, 256, 88) == of_calls(256) == (100, 0)
    assert of_calls(256, 64) == (400, 400)
    assert of_calls(256, can_be_repeated=False) == (100, 100)


def test_reads_are_those_that_a_gpu_would_wait_for():
    weight = nn.Parameter(torch.ones(4))
    weight.grad, optimiser = torch.ones(4), torch.optim.Adam([weight])
    assert values_of(optimiser.step)["reads"] == 0
    assert values_of(lambda: weight[torch.tensor([0, 1])])["reads"] == 0
    assert values_of(lambda: (weight.sum().item(), weight[weight > 0]))["reads"] == 2


def test_work_without_torch_has_no_counts_and_a_failure_leaves_no_mode():
    assert counts_of(lambda: 1) == {}
    with pytest.raises(ZeroDivisionError):
        counts_of(lambda: 1 / 0)
    assert _get_current_dispatch_mode() is None


def test_compiled_code_is_compiled_once_and_runs_compiled_during_and_after_the_count():
    graphs, runs = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *inputs: runs.append(1) or graph(*inputs)

    compiled, values = torch.compile(lambda values: values.sin(), backend=backend), torch.ones(4)
    counts_of(lambda: compiled(values))
    compiled(values)
    assert (len(graphs), len(runs)) == (1, 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_is_forked_meanwhile_is_not_slowed():
    def exit_with_the_mode():
        raise SystemExit(_get_current_dispatch_mode() is not None)

    child = multiprocessing.get_context("fork").Process(target=exit_with_the_mode)
    counts_of(child.start)
    child.join(60)
    assert child.exitcode == 0


def trained(passes):
    """Each pass has its `Pass`, and a function that takes a step on a batch."""
    counter = FirstStepsCounter()
    for pass_, step in passes:
        for batch in Events(lambda: 0.0, [counter]).follow([torch.ones(10)] * 20, pass_):
            step(batch, counter)
    assert _get_current_dispatch_mode() is None
    return of_a_start(counter.first_steps.counted, [])["tensor_operations"]


def test_a_training_is_counted_in_its_first_steps_and_not_in_other_passes():
    seen = []

    def train(batch, counter):
        seen.append(_get_current_dispatch_mode() is not None)
        batch.sin().cos()
        counter.stepped()

    def other(batch, _):
        batch.sin()

    found = Pass(loader=FoundLoader("a loader"))
    passes = [(Pass(loader=FoundLoader("a look")), other), (Pass("val"), other), (found, train)]
    count = trained([*passes, (Pass(loader=found.loader), train)])
    assert (count.value, count.error) == (0.2, None)
    assert seen == [True] * 9 + [False] * 31


def test_unlike_steps_give_the_count_a_standard_error():
    lengths = iter(range(100))
    count = trained([(Pass(), lambda batch, _: [batch.sin() for _ in range(next(lengths))])])
    assert (count.value, count.error) == (0.45, pytest.approx(0.0866, abs=1e-4))
