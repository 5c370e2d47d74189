from sensors.pipeline import features
from sensors.training import train

ROWS = 8000


def test_ingest(throughput, ray_cluster):
    dataset = features(4 * ROWS)
    throughput.ingest(lambda: dataset.iter_batches(batch_size=100))


def trainer(make_trainer, epochs, **arguments):
    return make_trainer(
        train,
        num_workers=2,
        train_loop_config={"epochs": epochs},
        datasets={"train": features(ROWS)},
        **arguments,
    )


def test_training(throughput, make_trainer):
    measured = throughput.fit(lambda: trainer(make_trainer, epochs=6))
    assert measured.rows == ROWS * measured.rounds


def test_recovery(throughput, make_trainer, train_faults):
    train_faults.kill_worker(step=50, rank=1)
    recovery = train_faults.run(
        lambda: trainer(make_trainer, epochs=2, max_failures=1), rows=ROWS, epochs=2
    )
    assert recovery.restarts == 1
    assert not recovery.lost
    assert not recovery.repeated
